#include "engine/ranks/orders.h"

#include <utility>

#include "base/error.h"

namespace tetrad {

const char* Unpacker::next(size_t count, size_t size_bytes) {
  if (count > (message_.size() - at_) / size_bytes)
    fail("a message from another rank is cut short; run the same build of tetrad on every rank");
  return message_.data() + std::exchange(at_, at_ + count * size_bytes);
}

}  // namespace tetrad
