#include "tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <span>
#include <tuple>

#include "base/error.h"
#include "base/text.h"

namespace tetrad {

Bpe::Bpe(const Vocabulary& vocabulary) : whole_pieces_(vocabulary.whole_pieces) {
  using Kind = Vocabulary::Kind;
  ids_.reserve(vocabulary.tokens.size());
  std::unordered_map<std::string_view, Token> reserved;
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    const auto& [bytes, kind] = vocabulary.tokens[id];
    if (kind == Kind::unused) continue;
    const bool ordinary = kind == Kind::merged || kind == Kind::word;
    (ordinary ? ids_ : reserved).try_emplace(bytes, static_cast<Token>(id));
    if (ordinary && bytes.size() == 1) byte_tokens_[static_cast<uint8_t>(bytes[0])] = static_cast<Token>(id);
  }

  merges_.reserve(vocabulary.merges.size());
  for (const auto& [left, right] : vocabulary.merges) {
    const auto id_of = [&](const std::string& bytes) -> std::optional<Token> {
      if (const auto found = ids_.find(bytes); found != ids_.end()) return found->second;
      if (reserved.contains(bytes)) return std::nullopt;  // no merge may turn text into a control token
      fail("{} is damaged: a merge needs the token {}, which it lacks; download it again", vocabulary.origin,
           quote(bytes));
    };
    const std::array ids = {id_of(left), id_of(right), id_of(left + right)};
    if (ids[0] && ids[1] && ids[2])
      merges_.push_back({*ids[0], *ids[1], static_cast<uint32_t>(merges_.size()), *ids[2]});
  }
  // Of a pair that is listed twice, the later entry counts.
  std::ranges::sort(merges_, [](const Merge& a, const Merge& b) {
    return std::tie(a.left, a.right, b.rank) < std::tie(b.left, b.right, a.rank);
  });
  first_merge_.resize(vocabulary.tokens.size() + 1);
  for (const Merge& merge : merges_) ++first_merge_[static_cast<size_t>(merge.left) + 1];
  std::partial_sum(first_merge_.begin(), first_merge_.end(), first_merge_.begin());
}

const Bpe::Merge* Bpe::find_merge(Token left, Token right) const {
  const auto index = static_cast<size_t>(left);
  const std::span candidates(merges_.data() + first_merge_[index], merges_.data() + first_merge_[index + 1]);
  const auto found = std::ranges::lower_bound(candidates, right, {}, &Merge::right);
  return found != candidates.end() && found->right == right ? &*found : nullptr;
}

void Bpe::encode(std::string_view piece, std::vector<Token>& out) const {
  if (const auto whole = whole_pieces_ ? ids_.find(piece) : ids_.end(); whole != ids_.end()) {
    out.push_back(whole->second);
    return;
  }
  // A linked list of symbols. A merge keeps its left symbol, so the first is never removed.
  struct Symbol {
    Token token;
    uint32_t previous;
    uint32_t next;
    const Merge* with_next;
  };
  std::vector<Symbol> symbols;
  symbols.reserve(piece.size());
  for (const char byte : piece) {
    // Like Hugging Face's tokenizers, drop a byte that has no token. SmolLM2 lacks some control characters.
    const auto at = static_cast<uint32_t>(symbols.size());
    if (const auto token = byte_tokens_[static_cast<uint8_t>(byte)])
      symbols.push_back({*token, at - 1, at + 1, nullptr});
  }
  const auto end = static_cast<uint32_t>(symbols.size());

  // Rank in the high half and place in the low one: the most urgent merge comes first, and the leftmost of equals.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  const auto consider = [&](uint32_t at) {
    Symbol& symbol = symbols[at];
    symbol.with_next = symbol.next == end ? nullptr : find_merge(symbol.token, symbols[symbol.next].token);
    if (symbol.with_next != nullptr) queue.push(uint64_t{symbol.with_next->rank} << 32 | at);
  };
  for (uint32_t at = 0; at < end; ++at) consider(at);
  while (!queue.empty()) {
    const uint64_t entry = queue.top();
    queue.pop();
    const auto at = static_cast<uint32_t>(entry);
    Symbol& left = symbols[at];
    if (left.with_next == nullptr || left.with_next->rank != entry >> 32) continue;  // overtaken by another merge
    Symbol& right = symbols[left.next];
    left.token = left.with_next->result;
    left.next = right.next;
    right.with_next = nullptr;
    if (left.next != end) symbols[left.next].previous = at;
    consider(at);
    if (at > 0) consider(left.previous);
  }
  for (uint32_t at = 0; at != end; at = symbols[at].next) out.push_back(symbols[at].token);
}

}  // namespace tetrad
