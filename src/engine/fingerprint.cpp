#include "engine/fingerprint.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "base/checksum.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace tetrad {
namespace {

constexpr size_t kSampleBytes = size_t{64} << 10;

// Of samples that lie evenly from the file's start to its end. They cover a file that is small enough.
uint64_t sampled_checksum(const File& file, size_t most_samples) {
  std::vector<std::byte> sample(std::min<uint64_t>(kSampleBytes, file.size_bytes()));
  const size_t samples = std::min(most_samples, ceil_div(file.size_bytes(), kSampleBytes));
  uint64_t sum = file.size_bytes();
  for (size_t i = 0; i < samples; ++i) {
    file.read((file.size_bytes() - sample.size()) * i / std::max<size_t>(samples - 1, 1), sample);
    sum = checksum(sample, sum);
  }
  return sum;
}

// The time of the last change of status is one that no program can set back.
std::string stamp_of(const File& file) {
  struct stat status {};
  if (stat(file.path().c_str(), &status) != 0)
    fail("cannot read {}: {}", file.path().string(), std::generic_category().message(errno));
  return fmt::format("{} {}.{} {}.{}\n", fs::canonical(file.path()).string(), status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// The bindings stop compiling when a config gains a field, so that none can be forgotten.
std::string text_of(const RopeConfig& rope) {
  const auto& [theta, scaling, factor, original_context, beta_fast, beta_slow, truncate, magnitude, low, high,
               divisors] = rope;
  return fmt::format("{} {} {} {} {} {} {} {} {} {} [{}]", theta, static_cast<int>(scaling), factor, original_context,
                     beta_fast, beta_slow, truncate, magnitude, low, high, fmt::join(divisors, " "));
}

std::string text_of(const ModelConfig& config) {
  const auto& [architecture, family, layers, hidden, intermediate, heads, kv_heads, head_dim, vocabulary, context,
               norm_epsilon, rope, window, sliding, qkv_bias, out_bias, mlp_bias, qk_norm, tied_head, experts,
               experts_per_token, swiglu_limit] = config;
  std::string pattern;
  for (const bool slides : sliding) pattern += slides ? 's' : 'f';
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {} {}\n", architecture,
                     static_cast<int>(family), layers, hidden, intermediate, heads, kv_heads, head_dim, vocabulary,
                     context, norm_epsilon, text_of(rope), window, pattern, qkv_bias, out_bias, mlp_bias, qk_norm,
                     tied_head, experts, experts_per_token, swiglu_limit);
}

}  // namespace

Fingerprint::Fingerprint(const Checkpoint& checkpoint, size_t samples) : contents(text_of(checkpoint.config)) {
  for (const auto& file : checkpoint.tensors->files()) {
    stamps += stamp_of(*file);
    contents += fmt::format("{:x}\n", sampled_checksum(*file, samples));
  }
}

// Of the file that this code lies in, which is a library when the program is another's, and of libm.
const std::string& build_fingerprint() {
  static const std::string kText = [] {
    const auto here = reinterpret_cast<uintptr_t>(&build_fingerprint);
    const auto sum = [](const std::string& file) {
      return fmt::format("{:x}", sampled_checksum(File(file), SIZE_MAX));
    };
    std::string own;
    std::string libm;
    std::ifstream mappings("/proc/self/maps");
    for (std::string line; std::getline(mappings, line);) {
      // Any mapping will do: an emulator shows none as executable.
      if (!contains(line, "/")) continue;
      const std::string path = line.substr(line.find('/'));
      // The link still leads to a program that has been replaced.
      if (std::stoull(line, nullptr, 16) <= here && here < std::stoull(line.substr(line.find('-') + 1), nullptr, 16))
        own = sum(path == fs::read_symlink("/proc/self/exe") ? "/proc/self/exe" : path);
      if (contains(path, "/libm.so") || contains(path, "/libm-")) libm = path;
    }
    if (own.empty()) fail("the prompt cache cannot tell this build from another without /proc; mount it");
    return libm.empty() ? own : own + " " + sum(libm);
  }();
  return kText;
}

}  // namespace tetrad
