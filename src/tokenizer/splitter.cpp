#include "tokenizer/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace tetrad {
namespace {

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// PCRE2's \s takes in U+180E, which is no white space to the libraries that the models were trained with.
std::string with_unicode_white_space(std::string_view pattern) {
  constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";
  std::string rewritten;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view atom = pattern.substr(0, pattern.front() == '\\' ? 2 : 1);
    pattern.remove_prefix(atom.size());
    in_class = atom == "[" || (in_class && atom != "]");
    if (atom == R"(\s)") {
      rewritten += in_class ? std::string(kWhiteSpace) : fmt::format("[{}]", kWhiteSpace);
    } else if (atom == R"(\S)" && !in_class) {
      rewritten += fmt::format("[^{}]", kWhiteSpace);
    } else {
      rewritten += atom;
    }
  }
  return rewritten;
}

}  // namespace

Splitter::Splitter(std::string_view pattern, std::string origin) : origin_(std::move(origin)) {
  const std::string source = with_unicode_white_space(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_)
    fail("{}: the pattern {} is invalid ({}); download the file again", origin_, quote(pattern), error_text(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void Splitter::split(std::string_view text, const std::function<void(std::string_view)>& on_piece) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  // The models' patterns go back over a word a few times at most. The limit stops one that does much more.
  pcre2_set_match_limit(context.get(), static_cast<uint32_t>(std::min<size_t>(16 * text.size() + 100'000, UINT32_MAX)));
  constexpr uint32_t kMaxHeapKibibytes = 64 << 10;  // for a pattern that runs without the JIT
  pcre2_set_heap_limit(context.get(), kMaxHeapKibibytes);
  size_t at = 0;
  while (at < text.size()) {
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) return on_piece(text.substr(at));
    if (result < 0)
      fail("{}: the tokenizer's pattern fails on this text ({}); use the tokenizer that the model was published with",
           origin_, error_text(result));
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
    if (range[0] < at || range[1] <= range[0])
      fail("{}: the tokenizer's pattern moves the start of its match", origin_);
    if (range[0] > at) on_piece(text.substr(at, range[0] - at));
    on_piece(text.substr(range[0], range[1] - range[0]));
    at = range[1];
  }
}

}  // namespace tetrad
