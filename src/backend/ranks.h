#pragma once

#include <string>
#include <string_view>

#include "backend/collectives.h"

namespace tetrad {

// A process's place among those that run one model.
struct Seat {
  size_t rank = 0;
  size_t host_ranks = 1;  // on its host, which share the memory
  size_t host_index = 0;  // its number among those
  size_t core_ranks = 1;  // those of them that may run on its cores
};

// The processes that run one model, as one of them sees them. One thread at a time uses it.
class Ranks : public Collectives {
 public:
  virtual size_t size() const = 0;
  virtual Seat seat() const = 0;
  // For messages: "rank 1 on alder".
  virtual std::string name(size_t rank) const = 0;

  // Sends a copy, and does not wait for it to arrive. `take` or `exchange` receives it.
  virtual void post(size_t to, std::span<const std::byte> bytes) = 0;
  void post(size_t to, std::string_view message) { post(to, std::as_bytes(std::span(message))); }
  // The next message, of any size.
  virtual std::string take(size_t from) = 0;
  void receive(size_t from, std::span<std::byte> out) { exchange({}, {{{from, out}}}); }

  // Logs the cause and ends every rank.
  [[noreturn]] virtual void end_job(std::string_view cause) = 0;

 private:
  void add_in_order(const RankGroup& group, std::span<float> own, const float* others) final;
};

}  // namespace tetrad
