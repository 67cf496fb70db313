#pragma once

#include <array>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/kernels/params.h"
#include "backend/gpu.h"

namespace tetrad::cuda {

struct Kernel {
  CUfunction function = nullptr;
  std::string name;
};

constexpr size_t kForms = 5;

struct AttentionKernels {
  Kernel store;
  Kernel prompt;
  Kernel decode;
};

struct Kernels {
  // By form.
  std::array<Kernel, kForms> stream, narrow, wide, warpgroup, expand;
  std::array<std::array<AttentionKernels, 2>, 2> attention;  // by whether heads are large, and the cache 8-bit
  Kernel finish_blas, rotations, copy_page, prepare, route, sum_ranks, adjust, cut, choose;
};

struct Card {
  CUdevice device = 0;
  std::string name;
  std::string uuid;
  int major = 0;  // of the compute capability
  int minor = 0;
  int code_major = 0;  // of what its kernels were compiled for, which may be an older card
  int multiprocessors = 0;
  size_t memory_bytes = 0;
  bool integrated = false;  // its memory is the host's
  int shared_bytes = 0;     // the most for one block
  HardwareLimits limits;    // on paper

  // Why the kernels cannot run on it, or nothing.
  std::string shortfall() const;
};

// In the driver's order. Throws, with the cause and the fix, if there is none.
std::vector<Card> find_cards();

// A card, with its context and the kernels.
class Device {
 public:
  // The cards that are new enough take the numbers in turn. Throws, with the cause and the fix, if there is none.
  explicit Device(size_t number = 0);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const Card& card() const { return card_; }
  const Kernels& kernels() const { return kernels_; }

  // Comes before a thread's calls to the driver. If it fails, so do they.
  void bind() const { driver().cuCtxSetCurrent(context_); }

  GpuRoom room() const;

 private:
  void choose_card(size_t number);
  void load_kernels();
  Kernel find(std::string name) const;

  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  Card card_;
  Kernels kernels_;
};

}  // namespace tetrad::cuda
