// Stands in for pull.cpp in a build without libcurl.

#include "base/error.h"
#include "checkpoint/hub/pull.h"

namespace tetrad::hub {

fs::path pull(const std::string& repository, const PullOptions&) {
  fail("this build cannot download {}; fetch it with `hf download`, or build with -DTETRAD_DOWNLOADS=ON", repository);
}

}  // namespace tetrad::hub
