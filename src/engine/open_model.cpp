#include "engine/open_model.h"

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/hf_config.h"
#include "checkpoint/locate.h"
#include "checkpoint/synthetic.h"
#include "tokenizer/vocabulary.h"

namespace tetrad {
namespace {

// Packed weights take the same room whatever their values, so random ones in the config's shape give the plan.
void check_folder(const std::string& model, const fs::path& folder, const EngineOptions& options) {
  Checkpoint stand_in = synthetic_checkpoint(parse_hf_config(read_model_json(folder / "config.json"), model));
  stand_in.path = model;
  const Engine planned(stand_in, options);
  read_vocabulary(folder);
}

// Only the size is known. Quantised weights keep theirs, less the embedding; floats shrink to a quarter at best.
void check_gguf(const std::string& model, const fs::path& file, uint64_t size_bytes, const EngineOptions& options) {
  const std::string name = lower_case(file.filename().string());
  const uint64_t least_bytes = contains(name, "mxfp4") || contains(name, "q8_0") ? size_bytes / 8 * 7 : size_bytes / 4;
  const MemoryBudget budget = options.memory_budget();
  if (options.device == "reference" || least_bytes <= budget.size_bytes) return;
  fail("{} needs at least {} of memory, but {} leaves {}; allow it more, or choose a smaller model", model,
       format_bytes(least_bytes), budget.source, format_bytes(budget.size_bytes));
}

}  // namespace

Checkpoint open_model(const std::string& model, const EngineOptions& options) {
  const auto check = [&](const fs::path& path, uint64_t size_bytes) {
    fs::is_directory(path) ? check_folder(model, path, options) : check_gguf(model, path, size_bytes, options);
  };
  return open_checkpoint(locate_model(model, {.before_weights = check}));
}

}  // namespace tetrad
