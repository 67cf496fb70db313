#include "backend/cpu/cpu_backend.h"

#include <fmt/core.h>

#include <array>

#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/work_list.h"
#include "backend/host/host_backend.h"
#include "checkpoint/config.h"

namespace tetrad {
namespace {

using cpu::kStripRows;
using cpu::PackedMatrix;
using host::on_host;
using host::row_of;
using host::values_of;

// About how many query heads of consecutive tokens share one pass over the keys.
constexpr size_t kAttentionRows = 96;

struct PackedLinear final : Linear {
  PackedMatrix matrix;
};

struct PackedMlp final : Mlp {
  PackedMatrix gate_up;
  PackedMatrix down;
  SwiGlu activation;
  size_t experts = 0;
};

void add_scaled(float* __restrict out, float scale, const float* __restrict in, size_t size) {
  for (size_t i = 0; i < size; ++i) out[i] += scale * in[i];
}

void rotate(float* __restrict a, float* __restrict b, const float* cos, const float* sin, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    const float turned = a[i] * cos[i] - b[i] * sin[i];
    b[i] = b[i] * cos[i] + a[i] * sin[i];
    a[i] = turned;
  }
}

class CpuBackend final : public host::HostBackend {
 public:
  CpuBackend(const BackendOptions& options, const cpu::Kernels& kernels)
      : HostBackend(options), kernels_(kernels), threads_(options.threads) {}

  std::string describe() const override {
    return fmt::format("cpu: {} kernels, {} threads; {} MXFP4 and {} 8-bit matrices; float16 KV cache", kernels_.name,
                       threads_, mxfp4_matrices_, int8_matrices_);
  }

  const Linear* declare_linear(const LinearWeights& weights) override {
    auto* linear = make<PackedLinear>();
    declare_matrix(linear->matrix, weights, 1);
    declare_input(linear->matrix);
    return linear;
  }

  const Mlp* declare_mlp(const MlpWeights& weights) override {
    auto* mlp = make<PackedMlp>();
    declare_matrix(mlp->gate_up, weights.gate_up, weights.experts);
    declare_matrix(mlp->down, weights.down, weights.experts);
    mlp->activation = weights.activation;
    mlp->experts = weights.experts;
    declare_input(mlp->gate_up);
    const size_t slots = max_tokens() * weights.experts_per_token;
    hidden_.need(slots * mlp->down.input_bytes());
    expert_results_.need(slots * mlp->down.rows() * sizeof(float));
    return mlp;
  }

  void linear(Tensor out, const Normed& in, const Linear& linear) override {
    const Timed timed(*this, "qkv");
    project(out, in, static_cast<const PackedLinear&>(linear).matrix);
  }

  void output_head(Tensor logits, const Normed& in, const Linear& head) override {
    const Timed timed(*this, "output head");
    project(logits, in, static_cast<const PackedLinear&>(head).matrix);
  }

  void linear_add(Tensor x, Tensor in, const Linear& linear) override {
    const Timed timed(*this, "attention output");
    const PackedMatrix& matrix = static_cast<const PackedLinear&>(linear).matrix;
    work_.assign_dense(x.rows);
    quantize_inputs(in.first(x.rows), nullptr, matrix);
    multiply_add(x, matrix);
  }

  void mlp_add(Tensor x, const RmsNorm& norm, const Mlp& mlp) override {
    const Timed timed(*this, "mlp");
    const auto& packed = static_cast<const PackedMlp&>(mlp);
    work_.assign_dense(x.rows);
    gate_and_up(x, norm, packed);
    multiply_add(x, packed.down);
  }

  void experts_add(Tensor x, const RmsNorm& norm, const Routes& routes, const Mlp& experts) override {
    const Timed timed(*this, "experts");
    const auto& packed = static_cast<const PackedMlp&>(experts);
    const host::HostRoutes& chosen = on_host(routes);
    work_.assign_routed(x.rows, chosen, packed.experts);
    gate_and_up(x, norm, packed);
    auto* results = expert_results_.data<float>();
    multiply(packed.down, [&](size_t slot, size_t first, size_t count, const float* sums) {
      std::copy_n(sums, count, results + slot * x.columns + first);
    });
    // Summed afterwards and in route order, whichever thread finished first.
    for_rows(x.rows, [&](size_t token, size_t) {
      for (size_t route = token * chosen.per_token; route < (token + 1) * chosen.per_token; ++route) {
        add_scaled(row_of(x, token), chosen.routes[route].weight, results + work_.slot_of(route) * x.columns,
                   x.columns);
      }
    });
  }

  void route(Routes& routes, const Normed& in, const Router& router) override {
    const Timed timed(*this, "router");
    const size_t experts = host::rows_of(router.weight);
    const size_t width = in.x.columns;
    for_rows(in.x.rows, [&](size_t token, size_t thread) {
      const float* normed = normalize(row_of(in.x, token), width, in.norm, thread);
      std::array<float, kMaxExperts> scores;
      for (size_t expert = 0; expert < experts; ++expert) {
        scores[expert] =
            kernels_.dot(values_of(router.weight) + expert * width, normed, width) + values_of(router.bias)[expert];
      }
      on_host(routes).choose(token, std::span(scores).first(experts));
    });
  }

  void rotate_and_store(Tensor qkv, KvLayer& kv, Tensor rotations, const HeadNorms& norms,
                        const Batch& batch) override {
    const Timed timed(*this, "rope");
    const AttentionShape& shape = on_host(kv).shape;
    const size_t size = shape.head_dim;
    const size_t half = size / 2;
    for_rows(qkv.rows, [&](size_t row, size_t) {
      const float* cos = row_of(rotations, row);
      for (size_t head = 0; head < shape.heads + shape.kv_heads; ++head) {
        float* x = row_of(qkv, row) + head * size;
        const RmsNorm& norm = head < shape.heads ? norms.query : norms.key;
        if (norm.weight != nullptr) kernels_.rms_norm(x, values_of(norm.weight), norm.epsilon, size, x);
        rotate(x, x + half, cos, cos + half, half);
      }
      store(row_of(qkv, row) + shape.heads * size, on_host(kv), on_host(batch).rows[row]);
    });
  }

  void attention(Tensor out, Tensor qkv, const KvLayer& kv, const Floats* sinks, const Batch& batch) override {
    const Timed timed(*this, "attention");
    const host::HostKvLayer& layer = on_host(kv);
    const AttentionShape& shape = layer.shape;
    const size_t group = shape.heads / shape.kv_heads;
    const size_t run = attention_tokens(shape);
    runs_.clear();
    for (const Span& span : on_host(batch).layout.spans) {
      const size_t end = std::min(span.first_row + span.count, out.rows);
      for (size_t row = span.first_row; row < end; row += run) runs_.emplace_back(row, std::min(run, end - row));
    }
    pool().run(shape.kv_heads * runs_.size(), [&](size_t task, size_t thread) {
      const size_t kv_head = task / runs_.size();
      const auto [row, tokens] = runs_[task % runs_.size()];
      const host::HostBatch::Row& place = on_host(batch).rows[row];
      const size_t column = kv_head * group * shape.head_dim;
      kernels_.attend({.tokens = tokens,
                       .first_position = place.position,
                       .group = group,
                       .head_dim = shape.head_dim,
                       .window = shape.window,
                       .queries = row_of(qkv, row) + column,
                       .query_stride = qkv.columns,
                       .out = row_of(out, row) + column,
                       .out_stride = out.columns,
                       .sinks = sinks != nullptr ? values_of(sinks) + kv_head * group : nullptr,
                       .pages = place.pages.of_window(shape.window),
                       .kv = layer.pages.data() + kv_head * layer.head_bytes,
                       .page_bytes = layer.page_bytes(),
                       .scratch = thread_floats(thread)});
    });
  }

 private:
  static size_t attention_tokens(const AttentionShape& shape) {
    return std::max<size_t>(kAttentionRows / (shape.heads / shape.kv_heads), 1);
  }

  size_t declare_attention(const AttentionShape& shape) override {
    need_thread_floats(
        cpu::attention_scratch_floats(attention_tokens(shape) * shape.heads / shape.kv_heads, shape.head_dim));
    return 2 * kPageTokens * round_up(shape.head_dim, cpu::kHeadPadding) * sizeof(uint16_t);
  }

  void declare_matrix(PackedMatrix& matrix, const LinearWeights& weights, size_t experts) {
    matrix = PackedMatrix(weights, experts, kernels_);
    matrix.place(reserve_weights(matrix.size_bytes()));
    on_load(matrix.parts(), matrix.size_bytes(), [&matrix](size_t part) { matrix.pack(part); });
    (matrix.is_mxfp4() ? mxfp4_matrices_ : int8_matrices_) += experts;
  }

  void declare_input(const PackedMatrix& matrix) {
    inputs_.need(max_tokens() * matrix.input_bytes());
    need_thread_floats(matrix.columns());
  }

  void need_thread_floats(size_t count) {
    floats_per_thread_ = std::max(floats_per_thread_, round_up(count, 16));
    thread_floats_.need(threads_ * floats_per_thread_ * sizeof(float));
  }

  float* thread_floats(size_t thread) const { return thread_floats_.data<float>() + thread * floats_per_thread_; }

  const float* normalize(const float* row, size_t size, const RmsNorm& norm, size_t thread) const {
    kernels_.rms_norm(row, values_of(norm.weight), norm.epsilon, size, thread_floats(thread));
    return thread_floats(thread);
  }

  // Quantises each token once, however many slots it has, and points the slots at the results.
  void quantize_inputs(Tensor in, const RmsNorm* norm, const PackedMatrix& matrix) {
    const size_t stride = matrix.input_bytes();
    for_rows(in.rows, [&](size_t token, size_t thread) {
      const float* row = norm != nullptr ? normalize(row_of(in, token), in.columns, *norm, thread) : row_of(in, token);
      matrix.kernels().quantize(row, in.columns, inputs_.data() + token * stride);
    });
    slot_inputs_.resize(work_.slots());
    for (size_t slot = 0; slot < work_.slots(); ++slot)
      slot_inputs_[slot] = inputs_.data() + work_.token_of(slot) * stride;
  }

  // Multiplies each slot's input by its expert, and calls `finish(slot, first_row, rows, sums)` for each strip of it.
  template <class Finish>
  void multiply(const PackedMatrix& matrix, const Finish& finish) {
    const size_t strips = matrix.strips();
    pool().run(work_.groups().size() * strips, [&](size_t task, size_t) {
      const cpu::WorkList::Group& group = work_.groups()[task / strips];
      const size_t first = task % strips * kStripRows;
      alignas(64) float sums[cpu::kProductTokens][kStripRows];
      matrix.multiply(group.expert, task % strips, std::span(slot_inputs_).subspan(group.first_slot, group.count),
                      sums);
      for (size_t i = 0; i < group.count; ++i)
        finish(group.first_slot + i, first, std::min(kStripRows, matrix.rows() - first), sums[i]);
    });
  }

  void project(Tensor out, const Normed& in, const PackedMatrix& matrix) {
    work_.assign_dense(out.rows);
    quantize_inputs(in.x.first(out.rows), &in.norm, matrix);
    multiply(matrix, [&](size_t token, size_t first, size_t count, const float* sums) {
      std::copy_n(sums, count, row_of(out, token) + first);
    });
  }

  void multiply_add(Tensor x, const PackedMatrix& matrix) {
    multiply(matrix, [&](size_t token, size_t first, size_t count, const float* sums) {
      add_scaled(row_of(x, token) + first, 1, sums, count);
    });
  }

  // Leaves each slot pointing at its input for the down projection. A strip gives exactly one block of that.
  void gate_and_up(Tensor x, const RmsNorm& norm, const PackedMlp& mlp) {
    static_assert(kStripRows == 2 * kBlockColumns);
    quantize_inputs(x, &norm, mlp.gate_up);
    const cpu::MatrixKernels& down = mlp.down.kernels();
    const size_t stride = mlp.down.input_bytes();
    multiply(mlp.gate_up, [&](size_t slot, size_t first, size_t count, const float* sums) {
      std::array<float, kBlockColumns> values;
      kernels_.swiglu(sums, mlp.activation, values.data());
      down.quantize(values.data(), count / 2, hidden_.data() + slot * stride + first / kStripRows * down.block_bytes);
    });
    for (size_t slot = 0; slot < work_.slots(); ++slot) slot_inputs_[slot] = hidden_.data() + slot * stride;
  }

  void store(const float* keys_and_values, const host::HostKvLayer& kv, const host::HostBatch::Row& place) const {
    const size_t size = kv.shape.head_dim;
    const size_t padded = round_up(size, cpu::kHeadPadding);
    const size_t slot = place.position % kPageTokens;
    std::array<float, kMaxHeadDim> floats{};
    std::array<uint16_t, kMaxHeadDim> key;
    for (size_t head = 0; head < kv.shape.kv_heads; ++head) {
      auto* page = kv.head<uint16_t>(place, place.position, head);
      std::copy_n(keys_and_values + head * size, size, floats.begin());
      kernels_.to_halves(floats.data(), padded, key.data());
      for (size_t i = 0; i < size; ++i) page[i * kPageTokens + slot] = key[i];
      std::copy_n(keys_and_values + (kv.shape.kv_heads + head) * size, size, floats.begin());
      kernels_.to_halves(floats.data(), padded, page + (kPageTokens + slot) * padded);
    }
  }

  const cpu::Kernels& kernels_;
  size_t threads_;
  size_t mxfp4_matrices_ = 0;
  size_t int8_matrices_ = 0;
  size_t floats_per_thread_ = 0;
  Workspace& thread_floats_ = make_workspace();
  Workspace& inputs_ = make_workspace();          // [token], quantised
  Workspace& hidden_ = make_workspace();          // [slot], quantised
  Workspace& expert_results_ = make_workspace();  // [slot][hidden]
  cpu::WorkList work_;
  std::vector<const std::byte*> slot_inputs_;
  std::vector<std::pair<size_t, size_t>> runs_;  // the first row and the tokens of each attention tile
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options, const cpu::Kernels& kernels) {
  return std::make_unique<CpuBackend>(options, kernels);
}

}  // namespace tetrad
