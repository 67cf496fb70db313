#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace tetrad::cpu {
namespace {

// Were such a weight let through, rounding the activations that it spoils could hide the damage.
[[noreturn]] void fail_as_damaged() {
  fail("a weight is not a finite number, or is absurdly large; the model is damaged, so download it again");
}

using Quads = uint32_t __attribute__((vector_size(16)));

// Takes 16 bytes from each of four rows, and writes quad q of them all to `out[q][first_row]`.
template <class Read>
void interleave(const Read& read_row, size_t first_row, uint8_t (*out)[kTileRows][4]) {
  const Quads a = read_row(first_row), b = read_row(first_row + 1), c = read_row(first_row + 2),
              d = read_row(first_row + 3);
  const Quads ab[2] = {__builtin_shufflevector(a, b, 0, 4, 1, 5), __builtin_shufflevector(a, b, 2, 6, 3, 7)};
  const Quads cd[2] = {__builtin_shufflevector(c, d, 0, 4, 1, 5), __builtin_shufflevector(c, d, 2, 6, 3, 7)};
  for (size_t half = 0; half < 2; ++half) {
    const Quads even = __builtin_shufflevector(ab[half], cd[half], 0, 1, 4, 5);
    const Quads odd = __builtin_shufflevector(ab[half], cd[half], 2, 3, 6, 7);
    std::memcpy(out[2 * half][first_row], &even, sizeof even);
    std::memcpy(out[2 * half + 1][first_row], &odd, sizeof odd);
  }
}

template <class Read>
void fill_quads(uint8_t (*out)[kTileRows][4], const Read& read_row) {
  for (size_t row = 0; row < kTileRows; row += 4) interleave(read_row, row, out);
}

Quads load_quads(const void* from) {
  Quads quads;
  std::memcpy(&quads, from, sizeof quads);
  return quads;
}

Quads offset_half(const Q8Block& block, size_t half) { return load_quads(&block.codes[16 * half]) ^ 0x80808080; }

}  // namespace

PackedMatrix::PackedMatrix(LinearWeights source, size_t experts, Use use, const Kernels& kernels, size_t shares)
    : source_(std::move(source)),
      form_(source_.weight->type() == DType::mxfp4 ? Form::mxfp4
            : use == Use::head                     ? Form::split
            : source_.inputs == Inputs::fine       ? Form::fine_int8
                                                   : Form::int8),
      rows_(source_.weight->rows() / experts),
      blocks_(ceil_div(columns(), kBlockColumns)),
      order_{experts, ceil_div(rows_, kStripRows), shares},
      kernels_(&kernels) {}

const MatrixKernels& PackedMatrix::kernels() const {
  switch (form_) {
    case Form::mxfp4: return kernels_->mxfp4;
    case Form::int8: return kernels_->int8;
    case Form::fine_int8: return kernels_->fine_int8;
    case Form::split: return kernels_->head;
  }
  __builtin_unreachable();
}

size_t PackedMatrix::strip_bytes() const {
  const size_t tile = form_ == Form::mxfp4   ? sizeof(Mxfp4Tile)
                      : form_ == Form::split ? sizeof(HighTile)
                                             : sizeof(Int8Tile);
  return kBiasBytes + kStripPanels * blocks_ * tile;
}

std::vector<std::span<std::byte>> PackedMatrix::memory_of(size_t share) const {
  const size_t first = order_.first_index(share);
  const size_t end = order_.first_index(share + 1);
  return {{strip_at(first), strip_at(end)}, {low_strip_at(first), low_strip_at(end)}};
}

size_t PackedMatrix::strips_per_part() const { return ceil_div(source_.weight->rows_per_read(), kStripRows); }

size_t PackedMatrix::parts() const { return order_.parts * ceil_div(strips(), strips_per_part()); }

void PackedMatrix::pack(size_t part) const {
  const size_t parts_per_expert = parts() / order_.parts;
  const size_t first_strip = part % parts_per_expert * strips_per_part();
  const size_t count = std::min(strips_per_part() * kStripRows, rows_ - first_strip * kStripRows);
  if (is_mxfp4()) {
    pack_rows<Mxfp4Block>(DType::mxfp4, part / parts_per_expert, first_strip, count);
  } else {
    pack_rows<Q8Block>(DType::q8_0, part / parts_per_expert, first_strip, count);
  }
}

template <class Block>
void PackedMatrix::pack_rows(DType type, size_t expert, size_t first_strip, size_t count) const {
  const size_t first_row = expert * rows_ + first_strip * kStripRows;
  const size_t padded = round_up(count, kStripRows);
  const auto stored = std::make_unique_for_overwrite<Block[]>(padded * blocks_);
  source_.weight->read(first_row, count, {type, reinterpret_cast<std::byte*>(stored.get()), blocks_ * sizeof(Block)});
  std::fill(stored.get() + count * blocks_, stored.get() + padded * blocks_, Block{});
  for (size_t row = 0; row < padded; row += kTileRows) {
    const size_t index = order_.index_of({expert, first_strip + row / kStripRows});
    if (source_.bias && row % kStripRows == 0) {
      const std::span bias(reinterpret_cast<float*>(strip_at(index)), std::min(kStripRows, count - row));
      source_.bias->read_floats(first_row + row, bias.size(), bias.data());
      if (!std::ranges::all_of(bias, [](float value) { return std::isfinite(value); })) fail_as_damaged();
    }
    pack_panel(&stored[row * blocks_], index, row % kStripRows / kTileRows);
  }
}

void PackedMatrix::pack_panel(const Mxfp4Block* stored, size_t index, size_t panel) const {
  const size_t blocks = blocks_;
  auto* tile = reinterpret_cast<Mxfp4Tile*>(strip_at(index) + kBiasBytes) + panel * blocks;
  for (size_t b = 0; b < blocks; ++b, ++tile, ++stored) {
    fill_quads(tile->codes, [&](size_t row) { return load_quads(stored[row * blocks].codes.data()); });
    for (size_t row = 0; row < kTileRows; ++row) tile->exponents[row] = stored[row * blocks].exponent;
    uint8_t largest = 0;
    for (uint8_t& exponent : tile->exponents) {
      largest = std::max(largest, exponent);
      exponent = std::max<uint8_t>(exponent, 128 - kMxfp4Powers) - 1;
    }
    if (largest > 128 + kMxfp4Powers) fail_as_damaged();
  }
}

void PackedMatrix::pack_panel(const Q8Block* stored, size_t index, size_t panel) const {
  const size_t blocks = blocks_;
  std::byte* strip = strip_at(index);
  if (std::any_of(stored, stored + kTileRows * blocks,
                  [](const Q8Block& block) { return (block.scale & 0x7fff) >= 0x7c00; }))
    fail_as_damaged();
  if (form_ != Form::split) {
    auto* tile = reinterpret_cast<Int8Tile*>(strip + kBiasBytes) + panel * blocks;
    for (size_t b = 0; b < blocks; ++b, ++tile, ++stored) {
      for (size_t half = 0; half < 2; ++half)
        fill_quads(tile->codes + 4 * half, [&](size_t row) { return offset_half(stored[row * blocks], half); });
      for (size_t row = 0; row < kTileRows; ++row) tile->scales[row] = stored[row * blocks].scale;
    }
    return;
  }
  auto* high = reinterpret_cast<HighTile*>(strip + kBiasBytes) + panel * blocks;
  auto* low = reinterpret_cast<LowTile*>(low_strip_at(index)) + panel * blocks;
  for (size_t b = 0; b < blocks; ++b, ++high, ++low, ++stored) {
    const auto nibbles = [&](size_t row, int shift) {
      const Q8Block& block = stored[row * blocks];
      return (offset_half(block, 0) >> shift & 0x0f0f0f0f) | (offset_half(block, 1) >> shift & 0x0f0f0f0f) << 4;
    };
    fill_quads(high->codes, [&](size_t row) { return nibbles(row, 4); });
    fill_quads(low->codes, [&](size_t row) { return nibbles(row, 0); });
    for (size_t row = 0; row < kTileRows; ++row) high->scales[row] = stored[row * blocks].scale;
  }
}

void PackedMatrix::check_low_nibbles() {
  if (form_ != Form::split) return;
  constexpr size_t kSampledStrips = 32;
  double count = 0, sum = 0, squares = 0;
  for (size_t strip = 0; strip < strips(); strip += ceil_div(strips(), kSampledStrips)) {
    const auto* high = reinterpret_cast<const HighTile*>(strip_at(strip) + kBiasBytes);
    const auto* low = reinterpret_cast<const LowTile*>(low_strip_at(strip));
    for (size_t tile = 0; tile < kStripPanels * blocks_; ++tile) {
      for (size_t row = 0; row < kTileRows; ++row) {
        if (high[tile].scales[row] == 0) continue;
        for (const uint8_t byte : low[tile].codes[row % 4][row]) {
          const double error = (byte & 15) - 7.5;
          count += 1;
          sum += error;
          squares += error * error;
        }
      }
    }
  }
  can_screen_ = std::abs(sum) < 0.25 * count && squares < 24 * count;
}

StripProduct PackedMatrix::start_product(size_t index, Rows inputs, Sums* sums) const {
  for (size_t token = 0; token < inputs.size(); ++token) std::memcpy(sums[token], strip_at(index), kBiasBytes);
  return {
      strip_at(index) + kBiasBytes, low_strip_at(index), blocks_, inputs.data(), inputs.size(), sums, fetches_ahead_};
}

void PackedMatrix::multiply(size_t expert, size_t strip, Rows inputs, Sums* sums) const {
  kernels().multiply(start_product(order_.index_of({expert, strip}), inputs, sums));
}

void PackedMatrix::screen(size_t strip, Rows inputs, std::span<const float> energies, Sums* sums) const {
  const StripProduct product = start_product(order_.index_of({0, strip}), inputs, sums);
  kernels_->screen(product);
  for (size_t token = 0; token < inputs.size(); ++token)
    kernels_->add_margins(product.strip, blocks_, &energies[token * blocks_], sums[token]);
}

}  // namespace tetrad::cpu
