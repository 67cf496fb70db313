#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace tetrad {

// Cuts text at both ends of each match of a tokenizer's regular expression.
class Splitter {
 public:
  Splitter(std::string_view pattern, std::string origin);

  // `text` is valid UTF-8. The pieces cover all of it, and none is empty.
  void split(std::string_view text, const std::function<void(std::string_view)>& on_piece) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::string origin_;
};

}  // namespace tetrad
