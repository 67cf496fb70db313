#include "engine/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace tetrad {
namespace {

// For the program, the vocabulary, thread stacks and the buffers that loading reads into.
constexpr size_t kHeadroomBytes = size_t{128} << 20;

// A context shorter than this is too little to choose unasked.
constexpr size_t kLeastDefaultContext = 2048;

// How many windows the prefix cache can use for each sequence: about the landmarks of one turn.
constexpr size_t kCachedWindows = 6;

class Planner {
 public:
  Planner(const Demand& demand, const MemoryBudget& budget) : demand_(demand), budget_(budget) {
    if (demand.window == 0) return;
    // A window, and a sequence's part of a step, each start and end within a page.
    window_pages_ = ceil_div(demand.window, kPageTokens) + 2;
    step_pages_ = ceil_div(demand.max_tokens, kPageTokens);
    sliding_pages_ = step_pages_ + whole_sequences() * 2 * window_pages_;
  }

  MemoryPlan plan() {
    const size_t most = std::min(demand_.longest_context, demand_.kv_tokens.value_or(SIZE_MAX));
    const size_t least = demand_.context.value_or(std::min(kLeastDefaultContext, most));
    if (longest_that_fits() < least) refuse(least);
    if (demand_.scheduled) add_cached_windows(least);
    MemoryPlan plan = plan_for(demand_.context.value_or(std::min(longest_that_fits(), most)));
    if (!demand_.scheduled) return plan;

    const size_t fitting = full_pages_that_fit();
    if (demand_.kv_tokens > fitting * kPageTokens) {
      fail("a KV cache of {} tokens does not fit beside {} in the {} that {} leaves; --kv-tokens {} would",
           *demand_.kv_tokens, demand_.model, format_bytes(budget_.size_bytes), budget_.source, fitting * kPageTokens);
    }
    const size_t by_default =
        std::min(demand_.sequences * plan.pages.full, demand_.whole_budget ? fitting : fitting / 2);
    plan.pages.full =
        std::max(plan.pages.full, demand_.kv_tokens ? ceil_div(*demand_.kv_tokens, kPageTokens) : by_default);
    if (demand_.window > 0)
      plan.sequences = std::min(plan.sequences, (sliding_pages_ - step_pages_) / (2 * window_pages_));
    return with_sizes(plan);
  }

 private:
  size_t whole_sequences() const { return demand_.scheduled ? 1 : demand_.sequences; }

  MemoryPlan with_sizes(MemoryPlan plan) const {
    const MemoryUse& use = demand_.use;
    plan.kv_bytes = plan.pages.full * use.page_bytes.full + plan.pages.sliding * use.page_bytes.sliding;
    plan.total_bytes = use.weights_bytes + use.scratch_bytes + plan.kv_bytes + kHeadroomBytes;
    return plan;
  }

  MemoryPlan plan_for(size_t context) const {
    return with_sizes(
        {context, demand_.sequences, {whole_sequences() * ceil_div(context, kPageTokens), sliding_pages_}});
  }

  size_t spare_bytes(size_t context) const {
    return budget_.size_bytes - std::min(plan_for(context).total_bytes, budget_.size_bytes);
  }

  size_t full_pages_that_fit() const { return spare_bytes(0) / std::max<size_t>(demand_.use.page_bytes.full, 1); }

  // 0 if none does.
  size_t longest_that_fits() const {
    const size_t pages = std::min(full_pages_that_fit() / whole_sequences(), demand_.longest_context);
    return std::min(pages * kPageTokens, demand_.longest_context);
  }

  // They may take a quarter of what the least context leaves.
  void add_cached_windows(size_t least_context) {
    if (demand_.window == 0) return;
    const size_t wanted = (demand_.sequences + 1) * kCachedWindows * window_pages_;
    sliding_pages_ += std::min(wanted, spare_bytes(least_context) / 4 / demand_.use.page_bytes.sliding);
  }

  [[noreturn]] void refuse(size_t context) const {
    const MemoryUse& use = demand_.use;
    const MemoryPlan plan = plan_for(context);
    const size_t rest = plan.total_bytes - use.scratch_bytes + use.fixed_scratch_bytes;
    const size_t chunk = (budget_.size_bytes - std::min(rest, budget_.size_bytes)) /
                         std::max<size_t>(ceil_div(use.scratch_bytes, demand_.max_tokens), 1);
    const size_t longest = longest_that_fits();
    const std::string fix = longest > 0 ? fmt::format("--context {} would fit", longest)
                            : chunk > 0 ? fmt::format("--prefill-chunk {} would fit", chunk)
                                        : fmt::format("allow it {} more memory, or choose a smaller model",
                                                      format_bytes(plan.total_bytes - budget_.size_bytes));
    fail("{} needs {} of memory ({} of weights, {} of KV cache for {} tokens, {} to work in), but {} leaves {}; {}",
         demand_.model, format_bytes(plan.total_bytes), format_bytes(use.weights_bytes), format_bytes(plan.kv_bytes),
         context, format_bytes(use.scratch_bytes + kHeadroomBytes), budget_.source, format_bytes(budget_.size_bytes),
         fix);
  }

  const Demand& demand_;
  const MemoryBudget& budget_;
  size_t window_pages_ = 0;
  size_t step_pages_ = 0;
  size_t sliding_pages_ = 0;
};

}  // namespace

MemoryPlan plan_memory(const Demand& demand, const MemoryBudget& budget) {
  if (demand.context > demand.longest_context) {
    fail("a context of {} tokens is longer than the {} that {} allows; ask for fewer", demand.context.value_or(0),
         demand.longest_context, demand.model);
  }
  if (demand.kv_tokens && demand.context > demand.kv_tokens) {
    fail("a context of {} tokens does not fit into a KV cache of {}; raise --kv-tokens or lower --context",
         demand.context.value_or(0), *demand.kv_tokens);
  }
  return Planner(demand, budget).plan();
}

}  // namespace tetrad
