#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "base/numbers.h"

namespace tetrad::cpu {
namespace {

void put_row(const Mxfp4Block& block, size_t row, Mxfp4Tile& tile) {
  tile.exponents[row] = block.exponent;
  for (size_t quad = 0; quad < 4; ++quad) std::memcpy(tile.codes[quad][row], &block.codes[4 * quad], 4);
}

void put_row(const Q8Block& block, size_t row, Int8Tile& tile) {
  tile.scales[row] = block.scale;
  for (size_t pair = 0; pair < kBlockColumns / 2; ++pair) std::memcpy(tile.codes[pair][row], &block.codes[2 * pair], 2);
}

}  // namespace

PackedMatrix::PackedMatrix(LinearWeights source, size_t experts, const Kernels& kernels)
    : source_(std::move(source)),
      experts_(experts),
      rows_(source_.weight->rows() / experts),
      blocks_(ceil_div(columns(), kBlockColumns)),
      kernels_(is_mxfp4() ? &kernels.mxfp4 : &kernels.int8) {}

size_t PackedMatrix::strip_bytes() const {
  return kBiasBytes + kStripPanels * blocks_ * (is_mxfp4() ? sizeof(Mxfp4Tile) : sizeof(Int8Tile));
}

size_t PackedMatrix::strips_per_part() const { return ceil_div(source_.weight->rows_per_read(), kStripRows); }

size_t PackedMatrix::parts() const { return experts_ * ceil_div(strips(), strips_per_part()); }

void PackedMatrix::pack(size_t part) const {
  const size_t expert = part / (parts() / experts_);
  const size_t first_strip = part % (parts() / experts_) * strips_per_part();
  const size_t count = std::min(strips_per_part() * kStripRows, rows_ - first_strip * kStripRows);
  if (is_mxfp4()) {
    pack_rows<Mxfp4Block, Mxfp4Tile>(DType::mxfp4, expert, first_strip, count);
  } else {
    pack_rows<Q8Block, Int8Tile>(DType::q8_0, expert, first_strip, count);
  }
}

template <class Block, class Tile>
void PackedMatrix::pack_rows(DType type, size_t expert, size_t first_strip, size_t count) const {
  const size_t first_row = expert * rows_ + first_strip * kStripRows;
  const auto stored = std::make_unique_for_overwrite<Block[]>(count * blocks_);
  source_.weight->read(first_row, count, {type, reinterpret_cast<std::byte*>(stored.get()), blocks_ * sizeof(Block)});
  for (size_t row = 0; row < count; row += kTileRows) {
    std::byte* strip = strip_at(expert, first_strip + row / kStripRows);
    if (source_.bias && row % kStripRows == 0) {
      source_.bias->read_floats(first_row + row, std::min(kStripRows, count - row), reinterpret_cast<float*>(strip));
    }
    Tile* panel = reinterpret_cast<Tile*>(strip + kBiasBytes) + row % kStripRows / kTileRows * blocks_;
    const size_t blocks = blocks_;
    const size_t tile_rows = std::min(kTileRows, count - row);
    for (size_t b = 0; b < blocks; ++b) {
      for (size_t i = 0; i < tile_rows; ++i) put_row(stored[(row + i) * blocks + b], i, panel[b]);
    }
  }
}

void PackedMatrix::multiply(size_t expert, size_t strip, std::span<const std::byte* const> inputs,
                            float (*sums)[kStripRows]) const {
  const std::byte* start = strip_at(expert, strip);
  for (size_t token = 0; token < inputs.size(); ++token) std::memcpy(sums[token], start, kBiasBytes);
  kernels_->multiply({start + kBiasBytes, blocks_, inputs.data(), inputs.size(), sums});
}

}  // namespace tetrad::cpu
