#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "checkpoint/hub/http.h"

namespace tetrad::hub {

struct RemoteFile {
  std::string commit;
  std::string path;
  std::string digest;  // in hex: the SHA-256 of a large file, or Git's SHA-1 or SHA-256 of a small one
  uint64_t size_bytes = 0;
};

// Sleeps, but throws Interrupted if that is asked for meanwhile.
void pause_for(std::chrono::milliseconds time);

// The main branch of a repository on the Hugging Face Hub, pinned to the commit that it had when this was made.
class RemoteRepository {
 public:
  explicit RemoteRepository(std::string name);

  const std::string& commit() const { return commit_; }
  const std::vector<std::string>& files() const { return files_; }  // sorted

  RemoteFile stat(const std::string& path) const;
  // Gives `on_bytes` each byte from `first_byte` up to `end_byte`, or else to the end of the file, once and in order,
  // however often the transfer has to be taken up again.
  void get(const RemoteFile& file, uint64_t first_byte, std::optional<uint64_t> end_byte,
           const std::function<void(std::string_view)>& on_bytes) const;
  std::string read(const RemoteFile& file, uint64_t first_byte, uint64_t size_bytes) const;

 private:
  Json listing(const std::string& revision) const;
  HttpResponse head(const std::string& path, const std::string& what) const;
  std::optional<uint64_t> listed_size(const std::string& path) const;
  HttpRequest request_for(const std::string& path) const;
  void check(const HttpResponse& response, const std::string& what) const;

  std::string name_;
  std::string endpoint_;
  std::optional<std::string> token_;
  std::string commit_;
  std::vector<std::string> files_;
};

}  // namespace tetrad::hub
