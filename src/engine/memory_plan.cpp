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

MemoryPlan plan_for(const Demand& demand, size_t context) {
  MemoryPlan plan;
  plan.context = context;
  plan.pages.full = demand.sequences * ceil_div(context, kPageTokens);
  if (demand.window > 0) {
    // A sequence holds its window and a page to rewind into, and so does a copy that it may return to. A window and
    // a sequence's part of a step each start and end within a page.
    plan.pages.sliding =
        demand.sequences * 2 * (ceil_div(demand.window, kPageTokens) + 3) + ceil_div(demand.max_tokens, kPageTokens);
  }
  plan.kv_bytes = plan.pages.full * demand.use.page_bytes.full + plan.pages.sliding * demand.use.page_bytes.sliding;
  plan.total_bytes = demand.use.weights_bytes + demand.use.scratch_bytes + plan.kv_bytes + kHeadroomBytes;
  return plan;
}

// 0 if none does.
size_t longest_that_fits(const Demand& demand, size_t budget_bytes) {
  const size_t fixed_bytes = plan_for(demand, 0).total_bytes;
  if (fixed_bytes > budget_bytes) return 0;
  const size_t page_bytes = std::max<size_t>(demand.sequences * demand.use.page_bytes.full, 1);
  return std::min(std::min((budget_bytes - fixed_bytes) / page_bytes, demand.longest_context) * kPageTokens,
                  demand.longest_context);
}

}  // namespace

MemoryPlan plan_memory(const Demand& demand, const MemoryBudget& budget) {
  if (demand.context > demand.longest_context) {
    fail("a context of {} tokens is longer than the {} that {} allows; ask for fewer", demand.context.value_or(0),
         demand.longest_context, demand.model);
  }
  const size_t longest = longest_that_fits(demand, budget.size_bytes);
  const size_t least = demand.context.value_or(std::min(kLeastDefaultContext, demand.longest_context));
  if (longest >= least) return plan_for(demand, demand.context.value_or(longest));

  const MemoryPlan plan = plan_for(demand, least);
  // Scratch grows with the tokens in a step, apart from a part that is allowed for here.
  const size_t fixed_scratch = std::min<size_t>(demand.use.scratch_bytes, size_t{4} << 20);
  const size_t rest = plan.total_bytes - demand.use.scratch_bytes + fixed_scratch;
  const size_t chunk = (budget.size_bytes - std::min(rest, budget.size_bytes)) /
                       std::max<size_t>(ceil_div(demand.use.scratch_bytes, demand.max_tokens), 1);
  const std::string fix = longest > 0 ? fmt::format("--context {} would fit", longest)
                          : chunk > 0 ? fmt::format("--prefill-chunk {} would fit", chunk)
                                      : fmt::format("allow it {} more memory, or choose a smaller model",
                                                    format_bytes(plan.total_bytes - budget.size_bytes));
  fail("{} needs {} of memory ({} of weights, {} of KV cache for {} tokens, {} to work in), but {} leaves {}; {}",
       demand.model, format_bytes(plan.total_bytes), format_bytes(demand.use.weights_bytes),
       format_bytes(plan.kv_bytes), least, format_bytes(demand.use.scratch_bytes + kHeadroomBytes), budget.source,
       format_bytes(budget.size_bytes), fix);
}

}  // namespace tetrad
