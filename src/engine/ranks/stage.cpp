#include "engine/ranks/stage.h"

#include <algorithm>

#include "engine/ranks/micro_batches.h"

namespace tetrad {
namespace {

// About how many tokens take as long to multiply by a layer's weights as it takes to read those.
constexpr size_t kCpuPassTokens = 32;
constexpr size_t kGpuPassTokens = 256;

}  // namespace

Stage::Stage(const Placement& placement, const ModelConfig& config, const EngineOptions& options)
    : backend_(*placement.backend),
      model_(*placement.model),
      part_(placement.part),
      layers_(config.layers),
      parallel_(options.parallel),
      rank_(options.seat.rank),
      pass_tokens_(placement.plan.device ? kGpuPassTokens : kCpuPassTokens) {
  if (placement.plan.device) watchdog_.emplace(*options.ranks, parallel_.timeout_seconds);
}

void Stage::connect() {
  const Watchdog::Watch watched = watch();
  backend_.connect();
}

Tensor Stage::step(const BatchLayout& layout) {
  const Watchdog::Watch watched = watch();
  run_layers(layout);
  if (part_.vocabulary.size() > 0) {
    // Exact logits are bounds too, so a rank whose part of the head has no screen can go without.
    screened_ = layout.screened && model_.screens(layout.outputs);
    logits_ = model_.run_head(layout.outputs, screened_);
  }
  backend_.read(model_.residual(0));
  return logits_;
}

void Stage::run_layers(const BatchLayout& layout) {
  const size_t count = best_micro_batches(layout.tokens.size(), parallel_.pipeline, part_.runs.size(), pass_tokens_);
  const std::vector<BatchLayout> batches = cut_into_micro_batches(layout, count);
  const bool collects = count > 1 && part_.vocabulary.size() > 0;
  outputs_.clear();
  for (size_t round = 0; round < part_.runs.size(); ++round) {
    for (const BatchLayout& batch : batches) {
      const Tensor x = model_.residual(batch.tokens.size());
      if (part_.runs[round].begin > 0) backend_.receive(x, parallel_.rank_before(rank_));
      model_.run_layers(round, batch);
      if (part_.runs[round].end < layers_) {
        backend_.send(x, parallel_.rank_after(rank_));
      } else if (collects && batch.outputs > 0) {
        std::ranges::copy(backend_.read(x.first(batch.outputs)), std::back_inserter(outputs_));
      }
    }
  }
  // The head is read once, for all the micro-batches.
  if (collects) backend_.write(model_.residual(layout.outputs), outputs_);
}

std::vector<float> Stage::rescore(size_t row, std::span<const uint32_t> groups) {
  if (screened_) model_.rescore(row, groups);
  const std::span<const float> logits = backend_.read(logits_).subspan(row * logits_.columns, logits_.columns);
  std::vector<float> values(groups.size() * kScreenGroup);
  for (size_t i = 0; i < groups.size(); ++i) {
    const size_t first = groups[i] * kScreenGroup;
    std::copy_n(&logits[first], std::min(kScreenGroup, logits.size() - first), &values[i * kScreenGroup]);
  }
  return values;
}

}  // namespace tetrad
