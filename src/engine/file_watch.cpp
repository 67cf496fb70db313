#include "engine/file_watch.h"

#include <cerrno>
#include <system_error>

#include "backend/gpu.h"
#include "base/checksum.h"
#include "base/disk.h"

namespace tetrad {
namespace {

constexpr size_t kSamples = 64;

}  // namespace

FileWatch::FileWatch(const std::vector<std::shared_ptr<const File>>& files) {
  for (const auto& file : files) files_.push_back({file});
}

FileWatch::Stamp FileWatch::stamp_of(const File& file) {
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0)
    fail("cannot read {}: {}", file.path().string(), std::generic_category().message(errno));
  const auto [modified, changed] = times_of(status);
  return {status.st_size, modified.tv_sec, modified.tv_nsec, changed.tv_sec, changed.tv_nsec};
}

void FileWatch::begin() {
  for (Watched& watched : files_) {
    watched.stamp = stamp_of(*watched.file);
    watched.samples_checksum = sampled_checksum(*watched.file, kSamples);
  }
}

bool FileWatch::has_changed(Watched& watched) {
  const Stamp now = stamp_of(*watched.file);
  if (now == watched.stamp) return false;
  if (static_cast<uint64_t>(now[0]) != watched.file->size_bytes() ||
      sampled_checksum(*watched.file, kSamples) != watched.samples_checksum)
    return true;
  watched.stamp = now;
  return false;
}

void FileWatch::check() {
  for (Watched& watched : files_) {
    watched.changed = watched.changed || has_changed(watched);
    if (watched.changed) {
      throw DeviceError(fmt::format("{} was overwritten or cut short while it was in use; restore it and start again",
                                    watched.file->path().string()));
    }
  }
}

}  // namespace tetrad
