#include "server/service.h"

#include "base/random.h"

namespace tetrad::server {

Places::Ticket Places::take(size_t count) {
  const std::scoped_lock lock(mutex_);
  return count <= free_ ? take_locked(count) : nullptr;
}

Places::Ticket Places::wait_for_one() {
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [&] { return free_ > 0; });
  return take_locked(1);
}

Places::Ticket Places::take_locked(size_t count) {
  free_ -= count;
  return {this, [this, count](void*) {
            const std::scoped_lock lock(mutex_);
            free_ += count;
            freed_.notify_one();
          }};
}

std::string Service::stored_id(std::string_view prefix) const {
  return random_id(std::string(prefix) + options.instance + (options.instance.empty() ? "" : "_"));
}

}  // namespace tetrad::server
