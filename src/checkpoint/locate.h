#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"
#include "checkpoint/hub/pull.h"

namespace tetrad {

// The folder or GGUF file that MODEL on the command line stands for: a path, a Hub name, or a short name. A Hub model
// that the cache holds whole needs no network, and any other is downloaded.
fs::path locate_model(const std::string& model, const hub::PullOptions& download = {});

// The Hub repository that a Hub name, a Hub address or a short name stands for.
std::string repository_of(const std::string& model);

// "gpt-oss-20b" and so on.
std::vector<std::string> short_names();

// A file's stem or a folder's name; for a snapshot in the cache, its repository's.
std::string model_name(const fs::path& path);

struct CachedModel {
  std::string repository;
  fs::path path;
  uint64_t size_bytes = 0;  // of the weights
};

// The models that the Hugging Face cache holds whole, whether or not tetrad runs them.
std::vector<CachedModel> cached_models();

}  // namespace tetrad
