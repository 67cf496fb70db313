#include "checkpoint/hub/pull.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/gguf_names.h"
#include "checkpoint/hf_config.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/safetensors.h"

namespace tetrad::hub {
namespace {

class Pull {
 public:
  Pull(const std::string& repository, const PullOptions& options)
      : options_(options), cache_(repository), remote_(cache_.name()), snapshot_(cache_.snapshot(remote_.commit())) {}

  fs::path run() const {
    const bool safetensors = has("config.json") && (has(kSafetensorsName) || has(kSafetensorsIndexName));
    fs::path model = safetensors ? pull_safetensors() : pull_gguf();
    cache_.set_main(remote_.commit());
    return model;
  }

 private:
  bool has(const std::string& file) const { return std::ranges::count(remote_.files(), file) > 0; }

  // The weights come last. A snapshot that has them is then complete, and a model that cannot run costs no time.
  fs::path pull_safetensors() const {
    fetch({"config.json"});
    parse_hf_config(read_model_json(snapshot_ / "config.json"), "config.json of " + cache_.name());
    if (!has("tokenizer.json"))
      fail("{} has no tokenizer.json; choose a copy of the model that has one", cache_.name());
    std::vector<std::string> small = {"generation_config.json", "tokenizer_config.json", "chat_template.jinja",
                                      "tokenizer.json"};
    if (!has(kSafetensorsName)) small.emplace_back(kSafetensorsIndexName);
    std::erase_if(small, [&](const std::string& file) { return !has(file); });
    fetch(small);
    if (options_.tokenizer_only) return snapshot_;
    fetch_weights(snapshot_, has(kSafetensorsName) ? std::vector<std::string>{kSafetensorsName}
                                                   : safetensors_shards(snapshot_ / kSafetensorsIndexName));
    return snapshot_;
  }

  fs::path pull_gguf() const {
    const std::vector<std::string> models = gguf_models(remote_.files());
    if (models.empty()) {
      fail("{} has neither safetensors weights with a config.json nor a GGUF file; choose another copy of the model",
           cache_.name());
    }
    if (names_unread_type(models.front())) {
      fail("{} has no GGUF file in MXFP4, Q8_0, BF16, F16 or F32; choose another copy of the model", cache_.name());
    }
    fetch_weights(snapshot_ / models.front(), GgufName(models.front()).parts());
    return snapshot_ / models.front();
  }

  std::vector<RemoteFile> stat(const std::vector<std::string>& paths) const {
    std::vector<RemoteFile> files;
    files.reserve(paths.size());
    for (const std::string& path : paths) files.push_back(remote_.stat(path));
    return files;
  }

  void fetch(const std::vector<std::string>& paths) const { download(stat(paths)); }

  void fetch_weights(const fs::path& model, const std::vector<std::string>& paths) const {
    const std::vector<RemoteFile> files = stat(paths);
    uint64_t missing = 0;
    uint64_t total = 0;
    for (const RemoteFile& file : files) {
      missing += missing_bytes(cache_, file);
      total += file.size_bytes;
    }
    if (options_.before_weights) options_.before_weights(model, total);
    fs::create_directories(snapshot_);
    if (const uint64_t free_bytes = fs::space(snapshot_).available; missing > free_bytes) {
      fail("{} needs {} more on disk, and {} has {} free; make room, or set HF_HOME to a folder on another disk",
           cache_.name(), format_bytes(missing), cache_folder().string(), format_bytes(free_bytes));
    }
    if (missing > 0)
      log(LogLevel::info, "downloading {} of {} to {}", format_bytes(missing), cache_.name(), cache_folder().string());
    download(files);
  }

  void download(const std::vector<RemoteFile>& files) const {
    for (const RemoteFile& file : files) {
      if (options_.verify_cached) discard_if_damaged(cache_, file);
      download_blob(remote_, cache_, file);
      cache_.link(remote_.commit(), file.path, file.digest);
    }
  }

  const PullOptions& options_;
  CachedRepository cache_;
  RemoteRepository remote_;
  fs::path snapshot_;
};

}  // namespace

fs::path pull(const std::string& repository, const PullOptions& options) {
  try {
    return Pull(repository, options).run();
  } catch (const fs::filesystem_error& error) {
    fail("cannot write to the cache at {} ({}); set HF_HOME to a folder that you can write to", error.path1().string(),
         error.code().message());
  }
}

}  // namespace tetrad::hub
