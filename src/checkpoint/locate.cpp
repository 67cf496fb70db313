#include "checkpoint/locate.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/gguf_names.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/pull.h"
#include "checkpoint/safetensors.h"

namespace tetrad {
namespace {

struct ShortName {
  const char* name;
  std::vector<std::string> repositories;  // the first is downloaded, and any may serve from the cache
};

const std::vector<ShortName>& known_models() {
  static const std::vector<ShortName> kModels = {
      {"gpt-oss-20b", {"openai/gpt-oss-20b", "ggml-org/gpt-oss-20b-GGUF"}},
      {"gpt-oss-120b", {"openai/gpt-oss-120b", "ggml-org/gpt-oss-120b-GGUF"}},
      {"seed-oss-36b", {"ByteDance-Seed/Seed-OSS-36B-Instruct"}},
      {"qwen3-0.6b", {"Qwen/Qwen3-0.6B"}},
      {"qwen2.5-0.5b", {"Qwen/Qwen2.5-0.5B-Instruct"}},
      {"smollm2-135m", {"HuggingFaceTB/SmolLM2-135M-Instruct"}},
  };
  return kModels;
}

// Empty if `model` is no name of a model on the Hub.
std::vector<std::string> repositories_of(std::string_view model) {
  std::string name = lower_case(model);
  std::ranges::replace(name, ':', '-');
  for (const ShortName& known : known_models()) {
    if (name == known.name || lower_case(known.repositories.front()).ends_with("/" + name)) return known.repositories;
  }
  for (const std::string_view prefix : {"https://", "huggingface.co/", "hf.co/"}) {
    if (model.starts_with(prefix)) model.remove_prefix(prefix.size());
  }
  if (model.ends_with('/')) model.remove_suffix(1);
  if (model.ends_with("/tree/main")) model = model.substr(0, model.rfind("/tree/"));
  const bool file = lower_case(model).ends_with(".gguf") || lower_case(model).ends_with(".safetensors");
  return hub::is_repository_name(model) && !file ? std::vector{std::string(model)} : std::vector<std::string>();
}

template <class Iterator>
std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : Iterator(folder))
    files.push_back(entry.path().lexically_relative(folder).string());
  return files;
}

// Nothing unless all are there.
std::optional<uint64_t> total_size(const fs::path& folder, const std::vector<std::string>& files) {
  uint64_t size_bytes = 0;
  for (const std::string& file : files) {
    if (!fs::is_regular_file(folder / file)) return std::nullopt;
    size_bytes += fs::file_size(folder / file);
  }
  return size_bytes;
}

std::optional<uint64_t> safetensors_size(const fs::path& folder) {
  if (!total_size(folder, {"config.json", "tokenizer.json"})) return std::nullopt;
  if (fs::exists(folder / kSafetensorsName)) return total_size(folder, {kSafetensorsName});
  try {
    return total_size(folder, safetensors_shards(folder / kSafetensorsIndexName));
  } catch (const Error&) {
    return std::nullopt;  // without a sound index the snapshot is incomplete, and a pull mends it
  }
}

// Those of the first snapshot that has any, the best first.
std::vector<CachedModel> cached_models_of(const std::string& repository) {
  std::vector<CachedModel> models;
  for (const fs::path& snapshot : hub::CachedRepository(repository).snapshots()) {
    if (const auto size = safetensors_size(snapshot)) models.push_back({repository, snapshot, *size});
    for (const std::string& file : gguf_models(files_in<fs::recursive_directory_iterator>(snapshot))) {
      if (const auto size = total_size(snapshot, GgufName(file).parts()))
        models.push_back({repository, snapshot / file, *size});
    }
    if (!models.empty()) break;
  }
  return models;
}

// People point at the folder of a GGUF file, and at one of the files in a model's folder.
fs::path model_at(const fs::path& path) {
  if (!fs::is_directory(path)) {
    const bool part_of_folder = path.extension() == ".safetensors" || path.extension() == ".json";
    return !part_of_folder ? path : path.has_parent_path() ? path.parent_path() : ".";
  }
  if (fs::exists(path / kSafetensorsName) || fs::exists(path / kSafetensorsIndexName)) return path;
  const std::vector<std::string> models = gguf_models(files_in<fs::directory_iterator>(path));
  if (models.size() > 1) fail("{} holds several models ({}); give one of them", path.string(), fmt::join(models, ", "));
  return models.empty() ? path : path / models.front();
}

}  // namespace

fs::path locate_model(const std::string& model, const hub::PullOptions& download) {
  if (fs::exists(model)) return model_at(model);
  const std::vector<std::string> repositories = repositories_of(model);
  for (const std::string& repository : repositories) {
    for (const CachedModel& cached : cached_models_of(repository)) {
      if (!names_unread_type(cached.path.filename().string())) return cached.path;
    }
    for (const fs::path& snapshot : hub::CachedRepository(repository).snapshots()) {
      if (download.tokenizer_only && fs::exists(snapshot / "tokenizer.json")) return snapshot;
    }
  }
  if (repositories.empty()) {
    fail("{} does not exist; give a model's folder, a .gguf file, a Hub name such as Qwen/Qwen3-0.6B, or one of {}",
         model, fmt::join(short_names(), ", "));
  }
  // `models/mine` is more likely a mistyped path than a repository, where a folder `models` exists.
  if (const fs::path folder = fs::path(model).parent_path(); fs::is_directory(folder)) {
    fail("{0} does not exist in the folder {1}; if it is a name on the Hub, run `tetrad pull {0}` first", model,
         folder.string());
  }
  return hub::pull(repositories.front(), download);
}

std::string repository_of(const std::string& model) {
  const std::vector<std::string> repositories = repositories_of(model);
  if (repositories.empty()) {
    fail("{} is no name on the Hub; give one such as Qwen/Qwen3-0.6B, or one of {}", quote(model),
         fmt::join(short_names(), ", "));
  }
  return repositories.front();
}

std::vector<std::string> short_names() {
  std::vector<std::string> names;
  for (const ShortName& known : known_models()) names.emplace_back(known.name);
  return names;
}

std::string model_name(const fs::path& path) {
  if (!fs::is_directory(path)) return GgufName(path.filename().string()).stem;
  const fs::path folder = fs::canonical(path);
  if (folder.parent_path().filename() != "snapshots") return folder.filename().string();
  const std::string repository = folder.parent_path().parent_path().filename().string();
  return contains(repository, "--") ? repository.substr(repository.rfind("--") + 2) : folder.filename().string();
}

std::vector<CachedModel> cached_models() {
  std::vector<CachedModel> models;
  for (const std::string& repository : hub::cached_repositories()) {
    try {
      std::ranges::copy(cached_models_of(repository), std::back_inserter(models));
    } catch (const std::runtime_error& error) {
      log(LogLevel::warning, "leaving out {}: {}", repository, error.what());
    }
  }
  return models;
}

}  // namespace tetrad
