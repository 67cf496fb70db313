#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/file.h"

namespace tetrad {

// Notices when a running model's files are written to. Embeddings and streamed experts are still read from them, and
// would otherwise mix with the weights in memory in silence. A file that loses its name stays readable, so that is no
// change, and neither are new times on the same contents.
class FileWatch {
 public:
  explicit FileWatch(const std::vector<std::shared_ptr<const File>>& files);

  // Notes the files as they are now.
  void begin();
  // Throws once a file has changed, and from then on, since what was read meanwhile may still be held.
  void check();

 private:
  struct Stamp {
    std::array<uint64_t, 2> file;  // its device and inode
    std::array<int64_t, 5> state;  // its size and times
  };
  struct Watched {
    std::shared_ptr<const File> file;
    std::optional<Stamp> stamp;
    uint64_t samples_checksum = 0;
    bool changed = false;
  };

  static std::optional<Stamp> stamp_of(const File& file);
  static bool has_changed(Watched& watched);

  std::vector<Watched> files_;
};

}  // namespace tetrad
