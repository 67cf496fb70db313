#include "engine/guide.h"

#include <algorithm>
#include <utility>

namespace tetrad {
namespace {

// The tokens to keep for an answer: half of a small limit, and a quarter of a large one up to a point.
size_t answer_room(size_t token_limit) {
  return std::min<size_t>(std::max(token_limit / 4, std::min<size_t>(token_limit / 2, 256)), 4096);
}

}  // namespace

Guide::Guide(std::shared_ptr<grammar::Grammar> grammar, std::optional<size_t> thinking_budget, size_t token_limit)
    : matcher_(std::move(grammar)), token_limit_(token_limit), thinking_budget_(thinking_budget.value_or(token_limit)) {
  if (thinking_budget_ < token_limit) return;
  thinking_budget_ = token_limit;
  const auto ending = matcher_.shortest_ending(token_limit);
  thinking_budget_ -= std::min(token_limit, answer_room(token_limit) + (ending ? ending->size() : token_limit));
}

std::optional<Token> Guide::next(Sampler& sampler, Logits& logits, History history) {
  if (generated_ == thinking_budget_ && !steered_) matcher_.hurry();
  // An ending's last token is the stop token, and an output is whole without it.
  const size_t room_after = token_limit_ - ++generated_ + 1;
  if (!steered_) {
    grammar::Matcher after = matcher_;
    Token token = sampler.sample(logits, history);
    if (!after.accept(token)) {
      matcher_.fill_mask(mask_);
      if (std::ranges::all_of(mask_, [](uint32_t word) { return word == 0; })) return std::nullopt;
      token = sampler.sample(logits, history, mask_);
      after.accept(token);
    }
    const bool can_end = after.shortest_ending_symbols() <= room_after || after.shortest_ending(room_after);
    const auto ending = can_end ? std::nullopt : matcher_.shortest_ending(room_after + 1);
    if (!ending) {
      matcher_ = std::move(after);
      return token;
    }
    ending_.assign(ending->begin(), ending->end());
    steered_ = true;
  }
  const Token token = ending_.front();
  ending_.pop_front();
  matcher_.accept(token);
  return token;
}

}  // namespace tetrad
