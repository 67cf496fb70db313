#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/strip_order.h"
#include "base/arena.h"

namespace tetrad::cpu {

// A matrix and its bias in strips of tiles, or several of one shape: the experts of a layer. MXFP4 and Q8_0 keep
// their values, and every other type is rounded to 8 bits. Rows are padded with zeros to whole strips.
class PackedMatrix {
 public:
  enum class Use { layer, head };
  using Rows = std::span<const std::byte* const>;
  using Sums = float[kStripRows];

  PackedMatrix() = default;
  PackedMatrix(LinearWeights source, size_t experts, Use use, const Kernels& kernels, size_t shares);

  size_t size_bytes() const { return order_.size() * (strip_bytes() + low_strip_bytes()); }
  void place(Arena::Region region) { region_ = region; }
  // The memory that one NUMA node should hold.
  std::vector<std::span<std::byte>> memory_of(size_t share) const;

  // Packing is cut into parts that any thread can do.
  size_t parts() const;
  void pack(size_t part) const;

  // A screen's margin needs uniform low nibbles, which a head that was once 4-bit lacks. This follows the packing.
  void check_low_nibbles();
  bool can_screen() const { return can_screen_; }

  void fetch_ahead(bool on) { fetches_ahead_ = on; }

  const StripOrder& order() const { return order_; }
  size_t rows() const { return rows_; }
  size_t columns() const { return source_.weight->columns(); }
  size_t strips() const { return order_.strips; }
  size_t shares() const { return order_.shares; }
  bool is_mxfp4() const { return form_ == Form::mxfp4; }
  // What a screen reads of a strip, and what only a product does.
  size_t strip_bytes() const;
  size_t low_strip_bytes() const { return form_ == Form::split ? kStripPanels * blocks_ * sizeof(LowTile) : 0; }

  // The size of one token's input, and the kernels that make and use it.
  size_t input_bytes() const { return blocks_ * kernels().block_bytes; }
  const MatrixKernels& kernels() const;

  // sums[token] = bias + one strip's product with inputs[token].
  void multiply(size_t expert, size_t strip, Rows inputs, Sums* sums) const;
  // Of the head: a bound above each of those sums. `energies` is [token][block], the inputs' sums of squares.
  void screen(size_t strip, Rows inputs, std::span<const float> energies, Sums* sums) const;

 private:
  enum class Form { mxfp4, int8, fine_int8, split };

  // A strip's bias, in float32, lies before its panels.
  static constexpr size_t kBiasBytes = sizeof(Sums);
  size_t strips_per_part() const;
  std::byte* strip_at(size_t index) const { return region_.data() + index * strip_bytes(); }
  std::byte* low_strip_at(size_t index) const { return strip_at(order_.size()) + index * low_strip_bytes(); }
  StripProduct start_product(size_t index, Rows inputs, Sums* sums) const;
  template <class Block>
  void pack_rows(DType type, size_t expert, size_t first_strip, size_t count) const;
  void pack_panel(const Mxfp4Block* stored, size_t index, size_t panel) const;
  void pack_panel(const Q8Block* stored, size_t index, size_t panel) const;

  LinearWeights source_;
  Form form_ = Form::int8;
  size_t rows_ = 0;  // of one expert
  size_t blocks_ = 0;
  StripOrder order_;
  const Kernels* kernels_ = nullptr;
  Arena::Region region_;
  bool fetches_ahead_ = true;
  bool can_screen_ = false;
};

}  // namespace tetrad::cpu
