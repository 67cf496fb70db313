#pragma once

#include <cstddef>
#include <span>

namespace tetrad {

// The consecutive ranks that hold shares of the same layers, as one of them sees them.
struct RankGroup {
  size_t first = 0;
  size_t size = 1;
  size_t own = 0;  // counted from the first
};

// How the ranks that share a model pass its activations: MPI in the host's memory, and NCCL in that of GPUs. What one
// rank sends to another arrives in order. A failure is not recovered from.
class Collectives {
 public:
  struct Outgoing {
    size_t to;
    std::span<const std::byte> bytes;
  };
  struct Incoming {
    size_t from;
    std::span<std::byte> bytes;
  };

  virtual ~Collectives() = default;

  // All at once, so that two ranks may send to each other.
  virtual void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) = 0;

  // Gives each rank of the group the sum of their values. They are added in the order of the ranks, so the sum is the
  // same on every rank, in every run, and wherever in `values` a number lies.
  void sum(const RankGroup& group, std::span<float> values, float* scratch);
  static size_t scratch_floats(const RankGroup& group, size_t most_values);

 private:
  // `others` is [group.size - 1, own.size()]: the other ranks' values, in order. The sum replaces `own`.
  virtual void add_in_order(const RankGroup& group, std::span<float> own, const float* others) = 0;
};

}  // namespace tetrad
