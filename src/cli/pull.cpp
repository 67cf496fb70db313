#include "checkpoint/hub/pull.h"

#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "tokenizer/vocabulary.h"

namespace tetrad::cli {

void pull(const std::string& model) {
  const auto check_tokenizer = [](const fs::path& path, uint64_t) {
    if (fs::is_directory(path)) read_vocabulary(path);
  };
  print(hub::pull(repository_of(model), {.verify_cached = true, .before_weights = check_tokenizer}).string() + "\n");
}

}  // namespace tetrad::cli
