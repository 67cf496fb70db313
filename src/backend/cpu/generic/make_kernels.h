#pragma once

#include "backend/cpu/generic/attention.h"
#include "backend/cpu/generic/codes.h"
#include "backend/cpu/generic/dots.h"
#include "backend/cpu/generic/product.h"
#include "backend/cpu/generic/screen.h"

namespace tetrad::cpu {

template <class Codes, class Dot>
constexpr MatrixKernels make_matrix_kernels() {
  return {sizeof(typename Dot::Block), quantize_row<Dot>, Product<Codes, Dot>::multiply, run_at_peak<Dot>};
}

// An instruction set brings its vectors, and chooses a dot for each kind of matrix. The rest is shared.
template <class Isa, class Mxfp4Dot, class CoarseDot, class FineDot>
constexpr Kernels make_kernels(const char* name, size_t screen_tokens) {
  using Row = RowKernels<Isa>;
  return {.name = name,
          .mxfp4 = make_matrix_kernels<Mxfp4Codes<Isa>, Mxfp4Dot>(),
          .int8 = make_matrix_kernels<Int8Codes<Isa>, CoarseDot>(),
          .fine_int8 = make_matrix_kernels<Int8Codes<Isa>, FineDot>(),
          .head = make_matrix_kernels<HeadCodes<Isa, true>, FineDot>(),
          .screen = Product<HeadCodes<Isa, false>, FineDot>::multiply,
          .add_margins = add_screen_margins<Isa>,
          .screen_tokens = screen_tokens,
          .dot = Row::dot,
          .rms_norm = Row::rms_norm,
          .swiglu = Row::swiglu,
          .attention = {KvFormat<Isa>::store, Attention<Isa>::attend, Attention<Isa>::sum_segment,
                        run_at_peak<PairDot<Isa>>}};
}

}  // namespace tetrad::cpu
