// Runs inputs through a fuzz target once each, with any compiler, and prints for each why it was refused, if it was.
//
//     tetrad_replay TARGET FIXTURES INPUT...

#include <fmt/core.h>

#include "base/json.h"
#include "target.h"

int main(int argc, char** argv) {
  tetrad::fuzz::require(argc > 3, "there are a target, its fixtures and an input");
  const tetrad::fuzz::Runner runner(argv[1], argv[2]);
  for (const char* path : std::span(argv + 3, argv + argc)) {
    fmt::print(stderr, "{}\n", path);
    fmt::print("{}\n", tetrad::json_string(runner.run(tetrad::read_file(path, SIZE_MAX / 2))));
  }
}
