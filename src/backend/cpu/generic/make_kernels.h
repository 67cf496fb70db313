#pragma once

#include "backend/cpu/generic/attention.h"
#include "backend/cpu/generic/row_kernels.h"

namespace tetrad::cpu {

// An instruction set brings its vector type and its two integer products. The rest is shared.
template <class Isa>
constexpr Kernels make_kernels(const char* name, void (*multiply_mxfp4)(const StripProduct&),
                               void (*multiply_int8)(const StripProduct&)) {
  using Row = RowKernels<Isa>;
  return {.name = name,
          .mxfp4 = {sizeof(Block8), Row::template quantize<Block8>, multiply_mxfp4},
          .int8 = {sizeof(Block16), Row::template quantize<Block16>, multiply_int8},
          .dot = Row::dot,
          .rms_norm = Row::rms_norm,
          .swiglu = Row::swiglu,
          .to_halves = Row::to_halves,
          .attend = Attention<Isa>::attend};
}

}  // namespace tetrad::cpu
