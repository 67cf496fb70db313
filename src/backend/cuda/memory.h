#pragma once

#include <algorithm>
#include <deque>

#include "backend/cuda/queue.h"

namespace tetrad::cuda {

// A back end's device memory: declared first, so that it can be planned, and then allocated.
class Memory {
 public:
  enum class Use { weights, scratch, fixed_scratch, kv };

  class Block {
   public:
    explicit Block(Use use) : use_(use) {}

    // It is as large as the largest need that was declared.
    void need(size_t size_bytes) { size_bytes_ = std::max(size_bytes_, size_bytes); }
    size_t size_bytes() const { return size_bytes_; }
    template <class T = std::byte>
    T* data() const {
      return reinterpret_cast<T*>(address_);  // NOLINT(performance-no-int-to-ptr)
    }

   private:
    friend Memory;
    Use use_;
    bool zeroed_ = false;
    size_t size_bytes_ = 0;
    CUdeviceptr address_ = 0;
  };

  Memory(const Device& device, Queue& queue) : device_(device), queue_(queue) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  Block& declare(Use use, size_t size_bytes = 0);
  Block& declare_zeroed(Use use, size_t size_bytes = 0);
  // With what the driver rounds each block up to.
  size_t size_bytes(Use use) const;

  // Throws, with the numbers, if the card has too little.
  void allocate();
  // Afterwards, for the few blocks that have no bound. It loses the contents, and a failure is the queue's.
  void grow(Block& block, size_t size_bytes);

 private:
  const Device& device_;
  Queue& queue_;
  std::deque<Block> blocks_;
};

}  // namespace tetrad::cuda
