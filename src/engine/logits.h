#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "backend/batch.h"

namespace tetrad {

// One output's logits. After a screened head, each is only a bound above the logit until its group is settled.
class Logits {
 public:
  // Makes these groups of the values exact, in place.
  using Rescore = std::function<void(std::span<const uint32_t> groups)>;

  // Without `rescore`, the values are exact.
  explicit Logits(std::span<const float> values, Rescore rescore = {});

  std::span<const float> values() const { return values_; }
  std::span<const float> exact();

  size_t groups() const { return (values_.size() + kScreenGroup - 1) / kScreenGroup; }
  bool is_exact() const { return open_groups_ == 0; }
  bool is_settled(size_t group) const { return is_exact() || settled_[group]; }
  // Once a quarter of the groups have been asked for, this settles them all.
  void settle(std::span<const uint32_t> groups);

  bool was_screened() const { return rescore_ != nullptr; }

 private:
  std::span<const float> values_;
  Rescore rescore_;
  size_t open_groups_;
  std::vector<bool> settled_;
};

}  // namespace tetrad
