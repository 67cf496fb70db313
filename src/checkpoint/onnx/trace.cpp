#include "checkpoint/onnx/trace.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <utility>

#include "base/text.h"

namespace tetrad::onnx {
namespace {

using Ops = std::initializer_list<std::string_view>;

bool is_one_of(const Node* node, Ops ops) { return node != nullptr && std::ranges::count(ops, node->op) > 0; }

class Tracer {
 public:
  Tracer(const Graph& graph, bool for_cuda, ModelConfig& config)
      : graph_(graph), for_cuda_(for_cuda), config_(config) {}

  Trace run(const std::string& logits) {
    config_.sliding.assign(config_.layers, false);
    config_.window = 0;
    // Some exports keep only the last position's logits.
    const Node* after = &norm("model.norm", past(linear("lm_head", logits), {"Gather", "Slice"}));
    for (size_t layer = config_.layers; layer-- > 0;) {
      prefix_ = fmt::format("model.layers.{}.", layer);
      const std::string mlp_output = added_to_residual(*after);
      const std::string mlp_input = config_.family == Family::gpt_oss ? experts(mlp_output) : mlp(mlp_output);
      after = &norm_before(*after, "post_attention_layernorm", mlp_input);
      after = &norm_before(*after, "input_layernorm", attention(layer, added_to_residual(*after)));
    }
    if (after->op != "SimplifiedLayerNormalization")
      graph_.refuse(fmt::format("it has more layers than the {} of genai_config.json", config_.layers));
    const Node& gather = source(past(after->input(0), {"Slice"}), {"Gather", "GatherBlockQuantized"});
    trace_.operands["model.embed_tokens.weight"] = embedding_operand(graph_, gather, config_.hidden);
    return std::move(trace_);
  }

 private:
  // The value from before any `ops`, and any nodes that change only a type or a shape.
  std::string past(std::string value, Ops ops = {}) const {
    constexpr size_t kLongestChain = 16;  // a damaged graph may have a cycle
    for (size_t step = 0; step < kLongestChain; ++step) {
      const Node* node = graph_.producer(value);
      if (!is_one_of(node, {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"}) && !is_one_of(node, ops)) break;
      value = node->input(0);
    }
    return value;
  }

  const Node* source_if(const std::string& value, Ops ops) const {
    const Node* node = graph_.producer(past(value));
    return is_one_of(node, ops) ? node : nullptr;
  }

  const Node& source(const std::string& value, Ops ops) const {
    const Node* node = graph_.producer(past(value));
    if (is_one_of(node, ops)) return *node;
    graph_.refuse(fmt::format("the value {} comes from {}, where {} belongs", quote(value),
                              node == nullptr ? "no node" : "a node of the kind " + quote(node->op),
                              fmt::join(ops.begin(), ops.end(), " or ")));
  }

  void require(const Node& node, const std::string& attribute, double fallback, double expected) const {
    const double value = node.number_or(attribute, fallback);
    if (std::abs(value - expected) <= 1e-6 * std::abs(expected)) return;
    graph_.refuse(fmt::format("node {} has the {} {}, where {} belongs", quote(node.name), attribute, value, expected));
  }

  void require_same(const std::string& value, const std::string& other) const {
    if (past(value) != past(other))
      graph_.refuse(fmt::format("the value {} is used where {} belongs", quote(value), quote(other)));
  }

  void add(const std::string& name, Operand operand) { trace_.operands[prefix_ + name] = std::move(operand); }

  // Each of these records the weights that make a value, and returns the input that they act on.

  std::string linear(const std::string& module, std::string value) {
    std::string bias;
    if (const Node* sum = source_if(value, {"Add"})) {
      const size_t side = graph_.has_tensor(sum->input(0)) ? 0 : 1;
      bias = sum->input(side);
      value = sum->input(1 - side);
    }
    const Node& product = source(value, {"MatMulNBits", "MatMul"});
    if (!product.input(5).empty()) {
      if (!bias.empty()) graph_.refuse(fmt::format("node {} has two biases", quote(product.name)));
      bias = product.input(5);
    }
    add(module + ".weight", matrix_operand(graph_, product));
    if (!bias.empty()) add(module + ".bias", vector_operand(graph_, bias));
    return product.input(0);
  }

  const Node& norm(const std::string& module, const std::string& value) {
    const Node& node = source(value, {"SkipSimplifiedLayerNormalization", "SimplifiedLayerNormalization"});
    const size_t weight = node.op.starts_with("Skip") ? 2 : 1;
    if (!node.input(weight + 1).empty()) graph_.refuse(fmt::format("node {} has a bias", quote(node.name)));
    add(module + ".weight", vector_operand(graph_, node.input(weight)));
    const double unstated = weight == 2 ? 1e-12 : 1e-5;  // the two operators' defaults
    if (!epsilon_) epsilon_ = config_.norm_epsilon = node.number_or("epsilon", unstated);
    require(node, "epsilon", unstated, *epsilon_);
    return node;
  }

  // Every norm but the first also adds a block's output to the residual stream, which it gives as its fourth output.
  std::string added_to_residual(const Node& norm) const {
    if (norm.op.starts_with("Skip")) return norm.input(1);
    graph_.refuse(fmt::format("it has fewer layers than the {} of genai_config.json", config_.layers));
  }

  const Node& norm_before(const Node& after, const std::string& module, const std::string& value) {
    const Node& node = norm(module, value);
    require_same(after.input(0), node.outputs.size() > 3 ? node.outputs[3] : node.input(0));
    return node;
  }

  // down(gate * sigmoid(gate) * up)
  std::string mlp(const std::string& value) {
    const Node& gated = source(linear("mlp.down_proj", value), {"Mul"});
    const Node& silu = source(gated.input(0), {"Mul"});
    require_same(source(silu.input(1), {"Sigmoid"}).input(0), silu.input(0));
    std::string input = linear("mlp.gate_proj", silu.input(0));
    require_same(linear("mlp.up_proj", gated.input(1)), input);
    config_.intermediate = trace_.operands.at(prefix_ + "mlp.down_proj.weight").shape.columns;
    config_.mlp_bias = trace_.operands.contains(prefix_ + "mlp.down_proj.bias");
    return input;
  }

  std::string experts(const std::string& value) {
    const Node& node = source(value, {"QMoE", "MoE"});
    ExpertOperands operands = expert_operands(graph_, node, for_cuda_);
    if (node.string_or("activation_type", "relu") != "swiglu")
      graph_.refuse(fmt::format("the activation of node {} is not SwiGLU", quote(node.name)));
    require(node, "swiglu_fusion", 0, 1);  // interleaved
    require(node, "activation_alpha", 1, 1.702);
    require(node, "activation_beta", 0, 1);
    require(node, "normalize_routing_weights", 0, 1);
    require(node, "use_sparse_mixer", 0, 0);
    require(node, "swiglu_limit_after_activation", 0, 0);
    if (!node.input(14).empty())
      graph_.refuse(fmt::format("node {} weighs its experts by other values than it picks them by", quote(node.name)));
    if (config_.experts_per_token == 0) {
      config_.experts = operands.down.shape.experts;
      config_.intermediate = operands.down.shape.columns;
      config_.experts_per_token = size_attribute(graph_, node, "k", kMaxExperts, 1);
      config_.swiglu_limit = node.number_or("swiglu_limit", 0);
    }
    require(node, "k", 1, static_cast<double>(config_.experts_per_token));
    require(node, "swiglu_limit", 0, config_.swiglu_limit);
    add("mlp.experts.gate_up_proj.weight", std::move(operands.gate_up));
    add("mlp.experts.gate_up_proj.bias", std::move(operands.gate_up_bias));
    add("mlp.experts.down_proj.weight", std::move(operands.down));
    add("mlp.experts.down_proj.bias", std::move(operands.down_bias));
    require_same(linear("mlp.router", node.input(1)), node.input(0));
    return node.input(0);
  }

  std::string attention(size_t layer, const std::string& value) {
    const Node& node = source(linear("self_attn.o_proj", value), {"GroupQueryAttention"});
    const double scale = 1 / std::sqrt(static_cast<double>(config_.head_dim));
    require(node, "num_heads", 0, static_cast<double>(config_.heads));
    require(node, "kv_num_heads", 0, static_cast<double>(config_.kv_heads));
    if (node.number_or("scale", 0) != 0) require(node, "scale", 0, scale);
    require(node, "softcap", 0, 0);
    require(node, "causal", 1, 1);
    if (node.number_or("smooth_softmax", -1) != -1) require(node, "smooth_softmax", 0, 0);
    if (!node.input(10).empty()) graph_.refuse(fmt::format("node {} has an attention bias", quote(node.name)));
    if (node.number_or("local_window_size", -1) > 0) {
      config_.sliding[layer] = true;
      if (config_.window == 0) config_.window = size_attribute(graph_, node, "local_window_size", kMaxContext);
      require(node, "local_window_size", 0, static_cast<double>(config_.window));
    }
    if (!node.input(11).empty()) add("self_attn.sinks", vector_operand(graph_, node.input(11)));
    std::string input = node.input(1).empty() ? packed_heads(node) : separate_heads(node);
    config_.out_bias = trace_.operands.contains(prefix_ + "self_attn.o_proj.bias");
    config_.qkv_bias = trace_.operands.contains(prefix_ + "self_attn.qkv_proj.bias") ||
                       trace_.operands.contains(prefix_ + "self_attn.q_proj.bias");
    return input;
  }

  std::string packed_heads(const Node& attention) {
    require(attention, "do_rotary", 0, 1);
    head(attention, 0);
    head(attention, 1);
    return linear("self_attn.qkv_proj", attention.input(0));
  }

  std::string separate_heads(const Node& attention) {
    const std::array values = {head(attention, 0), head(attention, 1), attention.input(2)};
    if (const Node* split = source_if(values[0], {"Split"}); split != nullptr && split->outputs.size() == 3) {
      for (size_t i = 0; i < values.size(); ++i) require_same(values[i], split->outputs[i]);
      return linear("self_attn.qkv_proj", split->input(0));
    }
    std::string input = linear("self_attn.q_proj", values[0]);
    require_same(linear("self_attn.k_proj", values[1]), input);
    require_same(linear("self_attn.v_proj", values[2]), input);
    return input;
  }

  // The rotation and the norm of Q (0) or K (1). Each is part of the attention node, or a node before it.
  std::string head(const Node& attention, size_t which) {
    std::string value = attention.input(which);
    if (attention.number_or("do_rotary", 0) != 0) {
      require(attention, "rotary_interleaved", 0, 0);
      use_tables(attention.input(7), attention.input(8));
    } else {
      const Node& rotation = source(value, {"RotaryEmbedding"});
      require(rotation, "interleaved", 0, 0);
      use_tables(rotation.input(2), rotation.input(3));
      value = rotation.input(0);
    }
    const std::string module = which == 0 ? "self_attn.q_norm" : "self_attn.k_norm";
    if (const std::string weight = attention.input(14 + which); !weight.empty()) {
      require(attention, which == 0 ? "q_norm_epsilon" : "k_norm_epsilon", attention.number_or("qk_norm_epsilon", 1e-6),
              config_.norm_epsilon);
      add(module + ".weight", vector_operand(graph_, weight));
    } else if (source_if(value, {"SimplifiedLayerNormalization"}) != nullptr) {
      value = norm(module, value).input(0);
    }
    return value;
  }

  void use_tables(const std::string& cos, const std::string& sin) {
    if (trace_.cos_table.empty()) {
      trace_.cos_table = cos;
      trace_.sin_table = sin;
    }
    require_same(cos, trace_.cos_table);
    require_same(sin, trace_.sin_table);
  }

  const Graph& graph_;
  bool for_cuda_;
  ModelConfig& config_;
  Trace trace_;
  std::string prefix_;  // of the layer at hand
  std::optional<double> epsilon_;
};

}  // namespace

Trace trace_decoder(const Graph& graph, const std::string& logits, bool for_cuda, ModelConfig& config) {
  return Tracer(graph, for_cuda, config).run(logits);
}

}  // namespace tetrad::onnx
