#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/batch.h"
#include "checkpoint/dtype.h"

// The packed weights, quantised activations and KV pages that every instruction set's kernels work on.
//
// A tile is 16 rows by one block of 32 columns, with its rows interleaved: a vector load gives a quad, four columns,
// of each of several rows, and a broadcast gives the activations that go with them. So a product needs no shuffle or
// horizontal sum. A panel is the tiles of 16 rows from left to right, and a strip is four panels: the work of one task.
namespace tetrad::cpu {

constexpr size_t kTileRows = 16;
constexpr size_t kTileQuads = kBlockColumns / 4;
constexpr size_t kStripPanels = 4;
constexpr size_t kStripRows = kStripPanels * kTileRows;

// `[q][row][i]` holds column 4q + i in its low nibble and column 16 + 4q + i in its high one.
using Nibbles = uint8_t[kTileQuads / 2][kTileRows][4];

// An Mxfp4Tile's scales lie within this power of two of 1, and an InputBlock's is no smaller, so their product is a
// normal float. Trained models stay within 20.
constexpr int kMxfp4Powers = 60;

// The weights are the doubled FP4 values, so an exponent is one less than in the file.
struct Mxfp4Tile {
  Nibbles codes;
  uint8_t exponents[kTileRows];
};

// `codes[q][row][i]` is column 4q + i, plus 128.
struct Int8Tile {
  uint8_t codes[kTileQuads][kTileRows][4];
  uint16_t scales[kTileRows];  // float16
};

// The output head is an Int8Tile cut in two: the high nibbles of its codes, which are enough to screen the rows, and
// the low ones.
struct HighTile {
  Nibbles codes;
  uint16_t scales[kTileRows];
};
struct LowTile {
  Nibbles codes;
};

// 32 activations. Weights with an offset leave its product in a sum, so the sum begins at `start`, which cancels that.
template <class Value>
struct InputBlock {
  Value values[kBlockColumns];
  float scale;
  int32_t start;
};

// Keys and values are 16-bit integers, with scales for each position. A head's size is padded to whole groups.
constexpr size_t kKvGroup = 8;

// One KV head's part of a page is these, then its keys as [position / 8][size / 2][8 positions][2], and then its
// values as [size / 8][position / 2][8 of the size][2 positions].
struct KvScales {
  float key[kPageTokens];
  float value_log2[kPageTokens];
  float value_inverse[kPageTokens];  // NaN if the key or the value was not finite
};

}  // namespace tetrad::cpu
