#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace tetrad::hub {

// "owner/name", of the characters that the Hub allows.
bool is_repository_name(std::string_view name);

// An environment variable as a path, in which a leading `~`, `$NAME` and `${NAME}` are expanded.
std::optional<fs::path> path_from(const char* variable);

// Whether an environment variable is 1, true, yes or on.
bool is_switched_on(const char* variable);

fs::path cache_folder();

// One repository's folder in the Hugging Face cache, laid out as the official client does it.
class CachedRepository {
 public:
  // Finds a folder whose name differs only in letter case, as the Hub does.
  explicit CachedRepository(std::string name, const fs::path& cache = cache_folder());

  const std::string& name() const { return name_; }
  fs::path blob(const std::string& digest) const { return folder_ / "blobs" / digest; }
  fs::path lock(const std::string& digest) const;
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  // The snapshot of the main branch, and then any others, the newest first. They may be incomplete.
  std::vector<fs::path> snapshots() const;

  // Makes a blob a file of a snapshot. Without symbolic links, it is moved there if `is_new` and copied otherwise.
  void link(const std::string& commit, const std::string& file, const std::string& digest, bool is_new) const;
  void set_main(const std::string& commit) const;

 private:
  std::string name_;
  fs::path folder_;
};

std::vector<std::string> cached_repositories(const fs::path& cache);

// From HF_TOKEN, or else from the file that `hf auth login` writes.
std::optional<std::string> access_token();

}  // namespace tetrad::hub
