#pragma once

#include <functional>
#include <string>

#include "base/file.h"

namespace tetrad::hub {

struct PullOptions {
  bool tokenizer_only = false;  // where the tokenizer has a file of its own
  bool verify_cached = false;   // check the digests of files that are there already, and replace damaged ones
  // Gets the model's folder, which has all but the weights, or its future GGUF file; and the size of the weights.
  // It may throw, to spare a download that would be of no use.
  std::function<void(const fs::path& model, uint64_t size_bytes)> before_weights;
};

// Brings the files that a repository's model needs, and no others, into the Hugging Face cache.
// Returns the model's folder or GGUF file there.
fs::path pull(const std::string& repository, const PullOptions& options);

}  // namespace tetrad::hub
