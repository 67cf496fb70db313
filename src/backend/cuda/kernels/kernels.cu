// Every kernel, by the name that the host asks for, with its most threads and the blocks that a multiprocessor should
// have registers for.

#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/choose.cuh"
#include "backend/cuda/kernels/product_blas.cuh"
#include "backend/cuda/kernels/product_stream.cuh"
#include "backend/cuda/kernels/product_tiled.cuh"
#include "backend/cuda/kernels/route.cuh"
#include "backend/cuda/kernels/sum.cuh"

namespace tetrad::cuda {

#define PRODUCT_KERNELS(form)                                                                                     \
  KERNEL(stream_##form, ProductParams, kStreamShape.threads(), 3) { stream_product<Form::form>(p); }              \
  KERNEL(narrow_##form, ProductParams, kNarrowShape.threads(), 4) { tiled_product<Form::form, kNarrowShape>(p); } \
  KERNEL(wide_##form, ProductParams, kWideShape.threads(), 3) { tiled_product<Form::form, kWideShape>(p); }       \
  KERNEL(warpgroup_##form, ProductParams, kWarpgroupShape.threads(), 1) { warpgroup_product<Form::form>(p); }     \
  KERNEL(expand_##form, BlasParams, 256, 4) { expand_weights<Form::form>(p); }

PRODUCT_KERNELS(mxfp4)
PRODUCT_KERNELS(affine4)
PRODUCT_KERNELS(int8)
PRODUCT_KERNELS(affine8)
PRODUCT_KERNELS(bf16)
KERNEL(finish_blas, BlasParams, 256, 4) { finish_sums(p); }

#define ATTENTION_KERNELS(name, size, narrow)                                                         \
  KERNEL(store_##name, AttentionParams, 128, 2) { store_rows<size, narrow>(p); }                      \
  KERNEL(prompt_##name, AttentionParams, kAttentionWarps* kWarp, 1) { attend_runs<size, narrow>(p); } \
  KERNEL(decode_##name, AttentionParams, kAttentionWarps* kWarp, 1) { attend_row<size, narrow>(p); }

ATTENTION_KERNELS(64_f16, 64, false)
ATTENTION_KERNELS(64_int8, 64, true)
ATTENTION_KERNELS(128_f16, 128, false)
ATTENTION_KERNELS(128_int8, 128, true)
KERNEL(rotations, RotationParams, 256, 4) { compute_rotations(p); }
KERNEL(copy_page, PageCopyParams, 1024, 1) { copy_layer_page(p); }

KERNEL(prepare, PrepareParams, 1024, 1) { prepare_rows(p); }
KERNEL(route, RouteParams, kRouteWarps* kWarp, 2) { route_tokens(p); }
KERNEL(sum_ranks, SumParams, 256, 4) { add_parts(p); }

KERNEL(adjust, ChoiceParams, kChoiceThreads, 4) { adjust_logits(p); }
KERNEL(cut, ChoiceParams, kCutThreads, 1) { cut_logits(p); }
KERNEL(choose, ChoiceParams, kChoiceThreads, 4) { draw_tokens(p); }

}  // namespace tetrad::cuda
