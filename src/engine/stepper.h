#pragma once

#include <functional>
#include <span>

#include "backend/batch.h"

namespace tetrad {

// A model as a scheduler sees it.
class Stepper {
 public:
  virtual ~Stepper() = default;

  // Returns a row of logits for each output, valid until the next call. `after_layer` may throw, to give the step up.
  virtual std::span<const float> forward(const BatchLayout& layout, const std::function<void()>& after_layer) = 0;
  // In every layer of both pools. A page may be copied to itself.
  virtual void copy_page(PerPool<PageId> from, PerPool<PageId> to) = 0;
};

}  // namespace tetrad
