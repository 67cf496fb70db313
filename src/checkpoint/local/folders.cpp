#include "checkpoint/local/folders.h"

#include <algorithm>
#include <deque>
#include <set>
#include <system_error>

#include "base/error.h"
#include "base/text.h"

namespace tetrad::local {
namespace {

constexpr size_t kMaxEntries = 20'000;
constexpr size_t kMaxSettingBytes = size_t{4} << 20;

std::vector<fs::directory_entry> entries_of(const fs::path& folder, Faults& faults) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator(); at.increment(error)) {
    if (!at->path().filename().string().starts_with('.')) entries.push_back(*at);
    if (entries.size() > kMaxEntries) break;
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory)
    faults.push_back(fmt::format("cannot read {}: {}", folder.string(), error.message()));
  std::ranges::sort(entries);
  return entries;
}

std::string too_many_entries(const fs::path& folder) {
  return fmt::format("{} holds more than the limit of {} entries; give a model in it by its own path", folder.string(),
                     kMaxEntries);
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  return error ? path : target;
}

}  // namespace

void noting_faults(Faults& faults, const std::function<void()>& step) {
  try {
    step();
  } catch (const fs::filesystem_error& error) {
    faults.push_back(fmt::format("cannot read {}: {}", error.path1().string(), error.code().message()));
  } catch (const Error& error) {
    faults.emplace_back(error.what());
  }
}

std::vector<fs::path> folders_in(const fs::path& folder, Faults& faults) {
  std::vector<fs::path> folders;
  std::error_code ignored;
  const std::vector<fs::directory_entry> entries = entries_of(folder, faults);
  if (entries.size() > kMaxEntries) faults.push_back(too_many_entries(folder));
  for (const fs::directory_entry& entry : entries) {
    if (entry.is_directory(ignored)) folders.push_back(entry.path());
  }
  return folders;
}

std::vector<std::string> files_under(const fs::path& top, size_t depth, Faults& faults) {
  std::set<fs::path> visited;
  for (fs::path above = resolved(top); above.has_relative_path();) visited.insert(above = above.parent_path());
  std::vector<std::string> files;
  std::deque<std::pair<fs::path, size_t>> waiting = {{"", 0}};
  std::error_code ignored;
  for (size_t seen = 0; !waiting.empty();) {
    const auto [folder, level] = waiting.front();
    waiting.pop_front();
    const fs::path path = folder.empty() ? top : top / folder;
    if (!visited.insert(resolved(path)).second) continue;
    for (const fs::directory_entry& entry : entries_of(path, faults)) {
      if (++seen > kMaxEntries) {
        faults.push_back(too_many_entries(top));
        waiting.clear();
        break;
      }
      const fs::path name = folder / entry.path().filename();
      if (entry.is_regular_file(ignored)) files.push_back(name.string());
      if (level == depth || !entry.is_directory(ignored)) continue;
      // Links wait for the real folders, which so keep their own names.
      waiting.insert(entry.is_symlink(ignored) ? waiting.end() : waiting.begin(), {name, level + 1});
    }
  }
  std::ranges::sort(files);
  return files;
}

std::optional<std::string> read_setting(const fs::path& path) {
  if (!fs::exists(path)) return std::nullopt;
  return std::string(without_bom(read_file(path, kMaxSettingBytes)));
}

void keep_distinct(std::vector<fs::path>& paths) {
  std::set<fs::path> seen;
  std::erase_if(paths, [&](const fs::path& path) { return !seen.insert(resolved(path)).second; });
}

}  // namespace tetrad::local
