#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/arena.h"

namespace tetrad::cpu {

// A matrix and its bias in strips of tiles, or several of one shape: the experts of a layer. MXFP4 and Q8_0 keep
// their values, and every other type is rounded to 8 bits. Rows are padded with zeros to whole strips.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  PackedMatrix(LinearWeights source, size_t experts, const Kernels& kernels);

  size_t size_bytes() const { return experts_ * strips() * strip_bytes(); }
  void place(Arena::Region region) { region_ = region; }

  // Packing is cut into parts that any thread can do.
  size_t parts() const;
  void pack(size_t part) const;

  size_t rows() const { return rows_; }
  size_t columns() const { return source_.weight->columns(); }
  size_t strips() const { return (rows_ + kStripRows - 1) / kStripRows; }
  bool is_mxfp4() const { return source_.weight->type() == DType::mxfp4; }

  // The size of one token's input, and the kernels that make and use it.
  size_t input_bytes() const { return blocks_ * kernels_->block_bytes; }
  const MatrixKernels& kernels() const { return *kernels_; }

  // sums[token] = bias + one strip's product with inputs[token].
  void multiply(size_t expert, size_t strip, std::span<const std::byte* const> inputs, float (*sums)[kStripRows]) const;

 private:
  // A strip's bias, in float32, lies before its panels.
  static constexpr size_t kBiasBytes = kStripRows * sizeof(float);
  size_t strip_bytes() const;
  size_t strips_per_part() const;
  std::byte* strip_at(size_t expert, size_t strip) const {
    return region_.data() + (expert * strips() + strip) * strip_bytes();
  }
  template <class Block, class Tile>
  void pack_rows(DType type, size_t expert, size_t first_strip, size_t count) const;

  LinearWeights source_;
  size_t experts_ = 0;
  size_t rows_ = 0;  // of one expert
  size_t blocks_ = 0;
  const MatrixKernels* kernels_ = nullptr;
  Arena::Region region_;
};

}  // namespace tetrad::cpu
