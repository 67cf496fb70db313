#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace tetrad::cli {

void list() {
  std::vector<std::pair<CachedModel, std::string>> rows;
  size_t width = 0;
  for (const CachedModel& model : cached_models()) {
    try {
      rows.emplace_back(model, open_checkpoint(model.path).config.architecture);
      width = std::max(width, model.repository.size());
    } catch (const Error& error) {
      log(LogLevel::debug, "leaving out {}: {}", model.repository, error.what());
    }
  }
  if (rows.empty()) {
    log(LogLevel::info, "{} holds no model that tetrad runs; try `tetrad pull smollm2-135m`",
        hub::cache_folder().string());
    return;
  }
  const auto print_row = [&](std::string_view name, std::string_view architecture, std::string_view size,
                             std::string_view path) {
    print(printable(fmt::format("{:<{}}  {:<12}  {:>9}  {}\n", name, width, architecture, size, path)));
  };
  print_row("NAME", "ARCHITECTURE", "SIZE", "PATH");
  for (const auto& [model, architecture] : rows) {
    print_row(model.repository, architecture, format_bytes(model.size_bytes), model.path.string());
  }
}

}  // namespace tetrad::cli
