#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <random>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "chat/formats.h"
#include "chat/token_reader.h"
#include "checkpoint/locate.h"
#include "cli/answer_printer.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "engine/generate.h"

namespace tetrad::cli {
namespace {

class RawParser final : public Parser {
 public:
  explicit RawParser(OnEvent on_event) : on_event_(std::move(on_event)) {}
  void text(std::string_view text) override { on_event_({Event::Kind::content, std::string(text)}); }
  void marker(Marker) override {}

 private:
  OnEvent on_event_;
};

SamplingOptions sampling_options(const SamplingArguments& given, const GenerationConfig& config) {
  SamplingOptions options = SamplingOptions::defaults(config);
  options.temperature = given.temperature.value_or(options.temperature);
  options.top_k = given.top_k.value_or(options.top_k);
  options.top_p = given.top_p.value_or(options.top_p);
  options.min_p = given.min_p.value_or(options.min_p);
  options.repetition_penalty = given.repetition_penalty.value_or(options.repetition_penalty);
  options.presence_penalty = given.presence_penalty;
  options.frequency_penalty = given.frequency_penalty;
  options.logit_bias = given.logit_bias;
  options.seed = given.seed ? *given.seed : std::random_device()();
  return options;
}

class Run {
 public:
  Run(const RunArguments& arguments, Checkpoint checkpoint)
      : arguments_(arguments),
        name_(model_name(checkpoint.path)),
        engine_(checkpoint, arguments.engine),
        tokenizer_(read_vocabulary(checkpoint.path, checkpoint.gguf.get())),
        options_{sampling_options(arguments.sampling, checkpoint.generation), checkpoint.generation.stop_tokens,
                 arguments.max_tokens} {
    options_.sampling.check(engine_.vocabulary());
    const auto format = arguments.format ? arguments.format : detect_format(checkpoint.chat_template, tokenizer_);
    if (format) {
      format_ = make_format(*format, checkpoint.chat_template);
      std::ranges::copy(tokens_of(format_->stops(), tokenizer_), std::back_inserter(options_.stop_tokens));
    } else if (!arguments.raw) {
      fail(
          "{} has a chat template that tetrad does not know; pass --format harmony, seed-oss or chatml, or --raw to "
          "continue plain text",
          checkpoint.path.string());
    }
    if (arguments.system) conversation_.messages.push_back({Role::system, *arguments.system, ""});
    const SamplingOptions& sampling = options_.sampling;
    log(LogLevel::debug, "format: {}; temperature {:g}, top-k {}, top-p {:g}, min-p {:g}, seed {}",
        format.value_or("none"), sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, sampling.seed);
  }

  void answer_once(const std::string& question) {
    const std::vector<Token> prompt = prompt_for(question);
    engine_.load();
    answer(prompt);
  }

  void chat() {
    engine_.load();
    log(LogLevel::info, "Chatting with {}. Ctrl-D or /exit ends it.", name_);
    for (std::string line; std::fputs("> ", stderr), std::getline(std::cin, line) && trim(line) != "/exit";) {
      if (trim(line).empty()) continue;
      try {
        Message reply = answer(prompt_for(line));
        conversation_.messages.push_back({Role::user, line, ""});
        conversation_.messages.push_back(std::move(reply));
      } catch (const Error& error) {
        log_line(LogLevel::error, error.what());
      }
    }
  }

 private:
  std::vector<Token> prompt_for(const std::string& question) const {
    Conversation asked = conversation_;
    asked.messages.push_back({Role::user, question, ""});
    std::vector<Token> prompt =
        arguments_.raw ? tokenizer_.encode_raw(question) : format_->render(asked).tokens(tokenizer_);
    engine_.check_tokens(prompt);
    return prompt;
  }

  Message answer(const std::vector<Token>& prompt) {
    Message reply{Role::assistant, "", ""};
    AnswerPrinter printer(arguments_.raw);
    const OnEvent on_event = [&](const Event& event) {
      (event.kind == Event::Kind::content ? reply.content : reply.reasoning) += event.text;
      printer.print(event);
    };
    const std::unique_ptr<Parser> parser =
        arguments_.raw ? std::make_unique<RawParser>(on_event) : format_->make_parser(on_event);
    TokenReader reader(tokenizer_, arguments_.raw ? std::vector<Marker>() : format_->markers(), *parser);
    std::vector<std::string> logprob_lines;
    bool first = true;
    const Generation generation = generate(engine_, prompt, options_, [&](Token token, std::span<const float> logits) {
      if (std::exchange(first, false)) log_profile(engine_.backend(), "prefill");
      if (arguments_.logprobs)
        logprob_lines.push_back(describe(token, compute_logprobs(logits, token, *arguments_.logprobs)));
      if (std::ranges::count(options_.stop_tokens, token) == 0) reader.push(token);
    });
    reader.finish();
    printer.finish();
    for (const std::string& line : logprob_lines) log_line(LogLevel::info, line);
    report(generation);
    reply.content = trim(reply.content);
    return reply;
  }

  std::string describe(Token token, const Logprobs& logprobs) const {
    const auto fields = [&](Token id, double logprob) {
      return fmt::format(R"("id": {}, "token": {}, "logprob": {:.6f})", id, json_string(tokenizer_.bytes(id)), logprob);
    };
    std::string top;
    for (const auto& [id, logprob] : logprobs.top)
      top += fmt::format("{}{{{}}}", top.empty() ? "" : ", ", fields(id, logprob));
    return fmt::format(R"({{{}, "top": [{}]}})", fields(token, logprobs.chosen), top);
  }

  void report(const Generation& generation) {
    log_profile(engine_.backend(), "decode");
    if (generation.finish == Finish::context_full) {
      log(LogLevel::warning, "the answer was cut short: it filled the context of {} tokens", engine_.context());
    }
    const auto rate = [](size_t tokens, double seconds) {
      return tokens == 0 ? "" : fmt::format(" at {:.1f} tok/s", static_cast<double>(tokens) / seconds);
    };
    log(LogLevel::info, "[{} tokens in{}, {} out{}{}]", generation.prompt_tokens,
        rate(generation.prompt_tokens, generation.prefill_seconds), generation.generated_tokens,
        rate(generation.generated_tokens - 1, generation.decode_seconds),
        generation.finish == Finish::max_tokens ? "; stopped by --max-tokens" : "");
  }

  const RunArguments& arguments_;
  std::string name_;
  Engine engine_;
  Tokenizer tokenizer_;
  GenerationOptions options_;
  std::unique_ptr<ChatFormat> format_;
  Conversation conversation_;
};

}  // namespace

void run(const RunArguments& arguments) {
  Run session(arguments, open_checkpoint(locate_model(arguments.model)));
  if (arguments.prompt) return session.answer_once(*arguments.prompt);
  if (isatty(STDIN_FILENO) != 0) return session.chat();
  const std::string input = read_stream(stdin, "the standard input", kMaxTextBytes);
  const std::string_view text = without_bom(input);
  if (trim(text).empty()) fail("there is no prompt; give one after the model, or on the standard input");
  session.answer_once(std::string(arguments.raw ? text : trim(text)));
}

}  // namespace tetrad::cli
