#pragma once

#include <array>
#include <bit>
#include <map>
#include <optional>
#include <span>
#include <unordered_set>

#include "backend/webgpu/kernels.h"
#include "backend/webgpu/memory.h"
#include "backend/webgpu/profile.h"

namespace tetrad::webgpu {

// A kernel's arguments, in the order of its `Params`.
struct Word {
  Word(size_t value) : bits(static_cast<uint32_t>(value)) {}
  Word(bool value) : bits(value) {}
  Word(float value) : bits(std::bit_cast<uint32_t>(value)) {}

  uint32_t bits;
};

// In workgroups.
struct Grid {
  size_t x = 1;
  size_t y = 1;

  bool operator==(const Grid&) const = default;
};

// Collects commands, and submits them together when a result is wanted. Only `download`, `wait` and `check` throw.
class Queue {
 public:
  Queue(Device& device, const Features& features, Kernels& kernels)
      : device_(device), features_(features), tally_(kernels.tally()) {}

  // Results come back in pieces of this size.
  void open(size_t piece_bytes);
  static constexpr size_t kArgumentBytes = kMostDispatches * kAlignment;

  void dispatch(const Kernel& kernel, Grid grid, std::initializer_list<Word> arguments,
                std::initializer_list<View> bindings, const KernelCost& cost = {});
  // Between two buffers.
  void copy(const View& to, const View& from);
  void upload(const View& to, std::span<const std::byte> bytes);
  void download(std::span<std::byte> out, const View& from);
  void wait();
  void check() const { device_.check(); }
  // Before a buffer is released.
  void forget_bindings();

  std::optional<Profile>& profile() { return profile_; }

 private:
  // A dispatch, or without a kernel a copy. Arguments are not part of it, so that one step's equal the last one's.
  struct Command {
    const Kernel* kernel = nullptr;
    WGPUBindGroup bindings = nullptr;
    Grid grid;
    View to;
    View from;

    bool operator==(const Command&) const = default;
  };
  using BindingKey = std::array<uintptr_t, 1 + 3 * kMostBindings>;

  WGPUBindGroup bind(const Kernel& kernel, std::initializer_list<View> views);
  void record(const Kernel& kernel, Grid grid, std::initializer_list<Word> arguments,
              std::initializer_list<View> bindings, const KernelCost& cost);
  void count_pass();
  void end_pass();
  CommandBufferHandle encode(std::span<const Command> commands);
  CommandBufferHandle finish(const CommandEncoderHandle& encoder);
  void send(const CommandBufferHandle& encoded);
  void collect_times();
  void submit();
  void fetch(std::span<std::byte> out, const View& from);
  bool await_mapping();
  // Its first bytes, in turn.
  void read(WGPUBuffer buffer, std::initializer_list<std::span<std::byte>> outs);

  Device& device_;
  Features features_;
  const Kernel& tally_;
  BufferHandle counted_passes_;
  uint32_t passes_ = 0;
  BufferHandle argument_buffer_;
  BufferHandle readback_;
  size_t piece_bytes_ = 0;
  std::optional<bool> mapped_;
  std::map<BindingKey, BindGroupHandle> bind_groups_;

  std::vector<Command> commands_;
  std::vector<uint32_t> arguments_;
  std::unordered_set<WGPUBuffer> in_use_;  // by those commands
  size_t products_ = 0;                    // of those commands
  // Since the last wait.
  size_t staged_bytes_ = 0;
  size_t awaited_products_ = 0;

  std::vector<Command> submitted_;
  bool repeated_ = false;
  CommandBufferHandle prepared_;  // `submitted_`, once more
  std::optional<Profile> profile_;
};

}  // namespace tetrad::webgpu
