#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/dtype.h"

// The packed weights and quantised activations that every instruction set's kernels work on.
//
// A tile is 16 rows by one block of 32 columns, with its rows interleaved: a vector load gives four bytes of each of
// eight rows, and a broadcast gives the activations that go with them, so a product needs no shuffle or horizontal
// sum. A panel is the tiles of 16 rows from left to right, and a strip is four panels: the work of one task.
namespace tetrad::cpu {

constexpr size_t kTileRows = 16;
constexpr size_t kStripPanels = 4;
constexpr size_t kStripRows = kStripPanels * kTileRows;

// `codes[q][row][i]` holds column 4q + i in its low nibble and column 16 + 4q + i in its high one.
struct Mxfp4Tile {
  uint8_t codes[4][kTileRows][4];
  uint8_t exponents[kTileRows];
};

// `codes[p][row][i]` is column 2p + i.
struct Int8Tile {
  int8_t codes[kBlockColumns / 2][kTileRows][2];
  uint16_t scales[kTileRows];  // float16
};

// An unsigned-by-signed byte product takes the doubled FP4 values plus this.
constexpr int kFp4Offset = 12;

// Activations for an Mxfp4Tile.
struct Block8 {
  int8_t values[kBlockColumns];
  // Half the true scale, since the weights are doubled.
  float scale;
  // -kFp4Offset times the sum of the values in columns 0 and 1 of each four, and in columns 2 and 3. A 16-bit sum that
  // starts here may wrap on the way but ends exact, because the true total is at most 16 * 12 * 127.
  int16_t start[2];
};

// Activations for an Int8Tile. Without VNNI, 16 bits cost no more multiplies than 8, and outliers do no harm.
struct Block16 {
  int16_t values[kBlockColumns];
  float scale;
};

// A head's values are padded to a multiple of this in the KV cache. In a page, one KV head has its keys as
// [padded size][kPageTokens] and then its values as [kPageTokens][padded size], all float16.
constexpr size_t kHeadPadding = 16;

}  // namespace tetrad::cpu
