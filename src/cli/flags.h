#pragma once

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>

#include <charconv>

#include "backend/devices.h"
#include "base/decimal.h"
#include "base/sizes.h"
#include "base/text.h"
#include "chat/formats.h"
#include "checkpoint/locate.h"
#include "cli/commands.h"

// The kinds of flag, and the groups of them that several commands share. Only main.cpp includes this, since CLI11 is
// slow to compile.
namespace tetrad::cli {

template <class T>
std::optional<T> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  if constexpr (std::is_floating_point_v<T>) {
    return parse_double(text);
  } else {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
  }
}

// CLI11's own conversion reads 010 as eight, and lets NaN through a range.
template <class T, class Target>
CLI::Option* add_number(CLI::App& command, const std::string& flag, Target& target, T least, T most,
                        const std::string& help) {
  const auto store = [&command, &target, flag, least, most](const std::string& text) {
    const std::optional<T> value = parse_number<T>(text);
    if (!value || !(*value >= least && *value <= most)) {
      const std::string variable = command.get_option(flag)->get_envname();
      throw CLI::ValidationError(fmt::format("{} is {}, but must be a {}number from {} to {}",
                                             environment(variable.c_str()) == text ? variable : flag, quote(text),
                                             std::is_integral_v<T> ? "whole " : "", least, most));
    }
    target = *value;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(std::is_integral_v<T> ? "N" : "X");
}

inline CLI::Option* add_size(CLI::App& command, const std::string& flag, std::optional<size_t>& target,
                             const std::string& help) {
  const auto store = [&target, flag](const std::string& text) {
    target = parse_size(text);
    if (!target)
      throw CLI::ValidationError(fmt::format("{} is {}, but must be a size such as 16G or 512M", flag, quote(text)));
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name("SIZE");
}

inline std::map<Token, double> parse_logit_bias(const std::vector<std::string>& entries) {
  std::map<Token, double> biases;
  for (const std::string_view entry : entries) {
    const size_t equals = std::min(entry.find('='), entry.size());
    const auto token = parse_number<Token>(entry.substr(0, equals));
    const auto bias = parse_number<double>(entry.substr(std::min(equals + 1, entry.size())));
    if (!token || !bias)
      throw CLI::ValidationError(fmt::format("--logit-bias is {}, but must be like 1234=-2.5", quote(entry)));
    biases[*token] += *bias;
  }
  return biases;
}

inline CLI::Option* add_text(CLI::App& command, const std::string& name, std::optional<std::string>& target,
                             const std::string& help) {
  return command.add_option_function<std::string>(
      name, [&](const std::string& text) { target = text; }, help);
}

inline CLI::Option* one_of(CLI::Option* option, const std::vector<std::string>& names) {
  return option->transform(CLI::IsMember(names, CLI::ignore_case).description(""))
      ->type_name(fmt::format("{{{}}}", fmt::join(names, ",")));
}

template <class T>
using Choices = std::vector<std::pair<std::string, T>>;
inline const Choices<Quantize> kRoundings = {
    {"4bit", Quantize::to_4bit}, {"8bit", Quantize::to_8bit}, {"none", Quantize::none}};
inline const Choices<bool> kKvCaches = {{"16bit", false}, {"8bit", true}};

template <class T, class Target>
void add_choice(CLI::App& command, const char* flag, Target& target, const Choices<T>& choices, const char* help) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) names.push_back(name);
  const auto store = [&target, choices](const std::string& text) {
    target = std::ranges::find(choices, text, &std::pair<std::string, T>::first)->second;
  };
  one_of(command.add_option_function<std::string>(flag, store, help), names);
}

inline CLI::Option* add_model(CLI::App& command, std::string& model) {
  return command
      .add_option("MODEL", model,
                  fmt::format("A folder, a .gguf file, a Hub name, or one of\n{}", fmt::join(short_names(), ", ")))
      ->type_name("");
}

inline void add_off_switch(CLI::App& command, const std::string& flag, bool& enabled, const std::string& help) {
  command.add_flag_function(
      flag, [&](int64_t count) { enabled = count <= 0; }, help);
}

inline void add_screen_switch(CLI::App& command, EngineOptions& options) {
  add_off_switch(command, "--no-screen", options.screen, "Compute every logit exactly, not only those that can win");
}

inline void add_engine_options(CLI::App& command, EngineOptions& options) {
  one_of(command.add_option(
             "--device", options.device,
             "Where the model runs: cuda is an NVIDIA GPU, webgpu any GPU, and reference slow, plain float32.\n"
             "Default: auto, which is the CPU"),
         device_names());
  add_number<size_t>(command, "--threads", options.threads, 1, 1024,
                     "The threads that compute. Default: one for each physical core");
  add_number<size_t>(command, "--context", options.context, 1, kMaxContext,
                     "The most tokens in a conversation. Default: as many as fit");
  add_number<size_t>(
      command, "--prefill-chunk", options.prefill_chunk, 1, kMaxContext,
      fmt::format("The most prompt tokens in one step. Default: {}; 4096 on CUDA with room; 512 on WebGPU",
                  kPrefillChunk));
  add_size(command, "--memory", options.memory_bytes,
           "Stay within this much memory, such as 16G. Default: what is available");
  add_size(command, "--gpu-memory", options.gpu_memory_bytes,
           "The same for a GPU; the CPU runs what does not fit. Default: what is free, less 512M");
  add_choice(command, "--quantize", options.quantize, kRoundings,
             "What float matrices are rounded to as they load. Default: 8bit, but none on the reference device");
  add_choice(command, "--kv-cache", options.narrow_kv, kKvCaches,
             "8bit halves the memory for a context, and errs a little more. Default: 16bit");
}

inline void add_sampling_options(CLI::App& command, SamplingArguments& sampling) {
  const auto add = [&](const char* flag, auto& target, auto least, auto most, const char* help) {
    add_number(command, flag, target, least, most, help)->group("Sampling (the defaults are the model's)");
  };
  add("--temperature", sampling.temperature, 0.0, 100.0, "0 always takes the most likely token");
  add("--top-k", sampling.top_k, size_t{0}, kMaxVocabulary, "Keep the N most likely tokens; 0 keeps all");
  add("--top-p", sampling.top_p, 0.0, 1.0, "Keep the fewest tokens whose probabilities add up to X");
  add("--min-p", sampling.min_p, 0.0, 1.0, "Keep the tokens that are at least X times as likely as the best");
  add("--repetition-penalty", sampling.repetition_penalty, 0.01, 100.0,
      "Scale down the logits of tokens seen so far; 1 is off");
  add("--presence-penalty", sampling.presence_penalty, -100.0, 100.0,
      "Take X off the logit of each token generated so far");
  add("--frequency-penalty", sampling.frequency_penalty, -100.0, 100.0,
      "The same, for each time that it was generated");
  add("--seed", sampling.seed, uint64_t{0}, UINT64_MAX, "The same seed gives the same answer. Default: random");
  command
      .add_option_function<std::vector<std::string>>(
          "--logit-bias",
          [&](const std::vector<std::string>& entries) { sampling.logit_bias = parse_logit_bias(entries); },
          "Add X to a token's logit; -inf bans it. May be repeated")
      ->type_name("ID=X")
      ->allow_extra_args(false)
      ->group("Sampling (the defaults are the model's)");
}

inline void add_prompt_options(CLI::App& command, AnswerArguments& arguments) {
  add_text(command, "--system", arguments.system, "Instructions for the model");
  one_of(add_text(command, "--format", arguments.format, "Override the chat format that the model's template implies"),
         format_names());
  one_of(add_text(command, "--effort", arguments.effort,
                  "How much gpt-oss reasons; none turns other models' reasoning off. Default: medium"),
         {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
}

inline void add_answer_options(CLI::App& command, AnswerArguments& arguments) {
  add_prompt_options(command, arguments);
  add_number<int64_t>(command, "--thinking-budget", arguments.thinking_budget, -1, UINT32_MAX,
                      "End the reasoning after N tokens. Default: -1, no limit");
  add_number<size_t>(command, "--max-tokens", arguments.max_tokens, 1, SIZE_MAX,
                     "Stop after N tokens, reasoning included. Default: when the context is full");
  command.add_flag("--no-enforce", arguments.no_enforce,
                   "Let the model write anything: tools, schema and budget are then only asked for");
  add_off_switch(command, "--no-speculate", arguments.engine.speculate, "Do not draft tokens from repeated text");
  add_text(command, "--cache-dir", arguments.cache_dir, "Keep computed prompts in this folder, to survive a restart")
      ->type_name("FOLDER");
  add_size(command, "--cache-size", arguments.cache_bytes, "The most that folder may hold. Default: 8G");
  add_screen_switch(command, arguments.engine);
  add_engine_options(command, arguments.engine);
  add_sampling_options(command, arguments.sampling);
}

}  // namespace tetrad::cli
