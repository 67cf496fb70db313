#include "tokenizer/normalize.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace tetrad {

// utf8proc's own NFC orders combining marks with a bubble sort, which a long run of them makes quadratic.
std::string to_nfc(std::string_view text) {
  // Nothing before U+0300, whose first byte is 0xCC, changes.
  if (std::ranges::all_of(text, [](char c) { return static_cast<uint8_t>(c) < 0xCC; })) return std::string(text);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  std::vector<utf8proc_int32_t> points;
  for (const auto *at = reinterpret_cast<const utf8proc_uint8_t*>(text.data()), *end = at + text.size(); at < end;) {
    utf8proc_int32_t point = 0;
    at += utf8proc_iterate(at, end - at, &point);
    std::array<utf8proc_int32_t, 8> parts{};  // a canonical decomposition has four at most
    const utf8proc_ssize_t count = utf8proc_decompose_char(point, parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  const auto order = [](utf8proc_int32_t point) { return utf8proc_get_property(point)->combining_class; };
  for (auto at = points.begin(); at != points.end();) {
    const auto marks = std::find_if(at, points.end(), order);
    at = std::find_if_not(marks, points.end(), order);
    std::ranges::stable_sort(marks, at, {}, order);
  }
  const auto count = static_cast<utf8proc_ssize_t>(points.size());
  points.push_back(0);  // room for the terminator: the buffer is composed and encoded in place
  const utf8proc_ssize_t size = utf8proc_reencode(points.data(), count, options);
  return {reinterpret_cast<const char*>(points.data()), static_cast<size_t>(size)};
}

}  // namespace tetrad
