#pragma once

#include <condition_variable>

#include "chat/chat_model.h"
#include "server/metrics.h"
#include "server/model_card.h"
#include "server/options.h"
#include "server/store.h"

namespace tetrad::server {

struct StoredResponse {
  std::string json;
  std::vector<Message> history;  // its input and output, without its instructions
  std::vector<std::string> item_ids;
};

// A number of places that threads share.
class Places {
 public:
  // Gives its places back when it goes.
  using Ticket = std::shared_ptr<void>;

  explicit Places(size_t count) : count_(count), free_(count) {}

  size_t count() const { return count_; }
  // Null if there are not so many free.
  Ticket take(size_t count);
  Ticket wait_for_one();

 private:
  Ticket take_locked(size_t count);

  size_t count_;
  std::mutex mutex_;
  std::condition_variable freed_;
  size_t free_;
};

// What all requests share.
struct Service {
  static constexpr size_t kStoredResponseBytes = size_t{256} << 20;
  static constexpr size_t kStoredTextBytes = size_t{64} << 20;
  static constexpr std::chrono::hours kStoredAge{24};
  // Parsing, tokenizing and compiling can each take hundreds of megabytes.
  static constexpr size_t kPreparingThreads = 4;

  Service(ServerOptions given_options, ModelCard given_card, const ChatModel& given_model, Scheduler& given_scheduler,
          Defaults given_defaults)
      : options(std::move(given_options)),
        card(std::move(given_card)),
        model(given_model),
        scheduler(given_scheduler),
        defaults(std::move(given_defaults)) {}

  size_t context() const { return scheduler.limits().context; }

  const ServerOptions options;
  const ModelCard card;
  const ChatModel& model;
  Scheduler& scheduler;
  const Defaults defaults;

  Places answers{scheduler.limits().sequences + options.queue};
  Places preparing{kPreparingThreads};
  Store<std::string> reasoning{kStoredTextBytes, kStoredAge};  // by the id of a call that it led to
  Store<StoredResponse> responses{kStoredResponseBytes, kStoredAge};
  Store<std::string> items{kStoredTextBytes, kStoredAge};  // of stored responses' output, as JSON
  Metrics metrics;
};

}  // namespace tetrad::server
