#include "engine/ranks/watchdog.h"

#include <fmt/core.h>

namespace tetrad {

Watchdog::Watchdog(Ranks& ranks, double seconds)
    : thread_([this, &ranks, seconds] {
        std::unique_lock lock(mutex_);
        while (!stop_.wait_for(lock, std::chrono::seconds(1), [&] { return stopping_; })) {
          if (!waiting_ || waiting_->seconds() < seconds) continue;
          ranks.end_job(fmt::format(
              "{} has waited {:g} s for the GPUs; check their links with NCCL_DEBUG=WARN, or raise --rank-timeout",
              ranks.name(ranks.seat().rank), seconds));
        }
      }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_one();
  thread_.join();
}

Watchdog::Watch Watchdog::watch() {
  const std::scoped_lock lock(mutex_);
  waiting_.emplace();
  return {this, [](Watchdog* self) {
            const std::scoped_lock ending(self->mutex_);
            self->waiting_.reset();
          }};
}

}  // namespace tetrad
