#include "checkpoint/hub/pull.h"

#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace tetrad::cli {

void pull(const std::string& model) { print(hub::pull(repository_of(model)).string() + "\n"); }

}  // namespace tetrad::cli
