#pragma once

#include <cstddef>
#include <mutex>
#include <string>

#include "base/stopwatch.h"

namespace tetrad {

// A status line for work that turns out to take a while. Any thread may advance it.
class Progress {
 public:
  enum class Unit { bytes, tokens };

  Progress(std::string label, size_t total, Unit unit, size_t already_done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(double amount);

 private:
  std::string label_;
  size_t total_;
  Unit unit_;
  size_t already_done_;
  double done_ = 0;
  Stopwatch stopwatch_;
  double next_draw_seconds_ = 0.3;
  std::mutex mutex_;
};

}  // namespace tetrad
