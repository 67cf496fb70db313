#pragma once

#include <array>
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
  // Throws DeviceError once a file has changed, and from then on, since what was read meanwhile may still be held.
  void check();

 private:
  using Stamp = std::array<int64_t, 5>;  // a file's size and times
  struct Watched {
    std::shared_ptr<const File> file;
    Stamp stamp{};
    uint64_t samples_checksum = 0;
    bool changed = false;
  };

  static Stamp stamp_of(const File& file);
  static bool has_changed(Watched& watched);

  std::vector<Watched> files_;
};

}  // namespace tetrad
