#include "engine/file_watch.h"

#include "base/checksum.h"
#include "base/disk.h"
#include "base/error.h"

namespace tetrad {
namespace {

constexpr size_t kSamples = 64;

}  // namespace

FileWatch::FileWatch(const std::vector<std::shared_ptr<const File>>& files) {
  for (const auto& file : files) files_.push_back({file});
}

std::optional<FileWatch::Stamp> FileWatch::stamp_of(const File& file) {
  struct stat status {};
  if (stat(file.path().c_str(), &status) != 0) return std::nullopt;
  const auto [modified, changed] = times_of(status);
  return Stamp{{static_cast<uint64_t>(status.st_dev), status.st_ino},
               {status.st_size, modified.tv_sec, modified.tv_nsec, changed.tv_sec, changed.tv_nsec}};
}

void FileWatch::begin() {
  for (Watched& watched : files_) {
    watched.stamp = stamp_of(*watched.file);
    watched.samples_checksum = sampled_checksum(*watched.file, kSamples);
  }
}

bool FileWatch::has_changed(Watched& watched) {
  const std::optional<Stamp> now = stamp_of(*watched.file);
  if (!now || !watched.stamp || now->file != watched.stamp->file || now->state == watched.stamp->state) return false;
  if (static_cast<uint64_t>(now->state[0]) != watched.file->size_bytes() ||
      sampled_checksum(*watched.file, kSamples) != watched.samples_checksum)
    return true;
  watched.stamp = now;
  return false;
}

void FileWatch::check() {
  for (Watched& watched : files_) {
    watched.changed = watched.changed || has_changed(watched);
    if (watched.changed)
      fail("{} was overwritten or cut short while it was in use; restore it and start again",
           watched.file->path().string());
  }
}

}  // namespace tetrad
