#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

namespace tetrad {

namespace fs = std::filesystem;

struct CloseStream {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};
using Stream = std::unique_ptr<std::FILE, CloseStream>;

// `mode` is fopen's.
Stream open_stream(const fs::path& path, const char* mode);

// Reads to the end of a file or pipe, and refuses one that holds more than `limit_bytes`.
std::string read_stream(std::FILE* stream, std::string_view name, size_t limit_bytes);

// Writes and flushes, so that a full disk is reported here.
void write_stream(std::FILE* stream, std::string_view name, std::string_view bytes);

// The whole of a regular file.
std::string read_file(const fs::path& path, size_t limit_bytes);

// While one lives, what its thread reads from any File stays out of the page cache.
class UncachedReads {
 public:
  static constexpr size_t kBufferBytes = size_t{1} << 20;

  UncachedReads();
  UncachedReads(const UncachedReads&) = delete;
  UncachedReads& operator=(const UncachedReads&) = delete;
  ~UncachedReads();

  // Whether this thread has one. Each read then waits for the disk, so few large ones are best.
  static bool active();
  // Read so far.
  size_t size_bytes() const { return size_bytes_; }

 private:
  friend class File;
  struct Buffer;
  std::unique_ptr<Buffer> buffer_;
  size_t size_bytes_ = 0;
};

// A regular file that any thread can read at any offset. It is read, not mapped: a file that shrinks then gives an
// error instead of SIGBUS, and what was read does not count towards the process's memory.
class File {
 public:
  explicit File(fs::path path);

  const fs::path& path() const { return path_; }
  uint64_t size_bytes() const { return size_bytes_; }
  int descriptor() const { return fileno(stream_.get()); }
  void read(uint64_t offset, std::span<std::byte> out) const;
  std::string read_text(uint64_t offset, size_t size_bytes) const;

 private:
  bool read_direct(uint64_t offset, std::span<std::byte> out, UncachedReads& reads) const;

  fs::path path_;
  Stream stream_;
  mutable std::once_flag direct_opened_;
  mutable Stream direct_;
  uint64_t size_bytes_ = 0;
};

}  // namespace tetrad
