#pragma once

#include <functional>
#include <span>

#include "engine/logits.h"

namespace tetrad {

// A model as a scheduler sees it.
class Stepper {
 public:
  virtual ~Stepper() = default;

  // Returns a row of logits for each output, valid until the next call. `after_layer` may throw, to give the step up.
  virtual std::span<const float> forward(const BatchLayout& layout, const std::function<void()>& after_layer) = 0;
  // In every layer of both pools. A page may be copied to itself.
  virtual void copy_page(PerPool<PageId> from, PerPool<PageId> to) = 0;

  // Whether a step with this many outputs may be screened. `rescore` then settles groups of a row of its logits.
  virtual bool screens(size_t /*outputs*/) const { return false; }
  virtual void rescore(size_t /*row*/, std::span<const uint32_t> /*groups*/) {}

  // One row of what `forward` returned.
  Logits logits_of(std::span<const float> rows, size_t row, size_t vocabulary, bool screened) {
    const Logits::Rescore settle = [this, row](std::span<const uint32_t> groups) { rescore(row, groups); };
    return Logits(rows.subspan(row * vocabulary, vocabulary), screened ? settle : nullptr);
  }
};

}  // namespace tetrad
