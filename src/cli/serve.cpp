#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "cli/commands.h"
#include "engine/open_model.h"
#include "server/guard.h"
#include "server/server.h"

namespace tetrad::cli {

void serve(const ServeArguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // a log that nobody reads is no reason to stop
  // Until the server takes it over. A container's first process would otherwise ignore it while the weights load.
  std::signal(SIGTERM, [](int number) { std::_Exit(128 + number); });
  if (std::getenv("TETRAD_API_KEY") != nullptr && arguments.server.api_keys.empty() && !arguments.server.no_auth)
    fail("TETRAD_API_KEY is set but holds no key; give it a secret, unset it, or pass --no-auth");
  server::check_access(arguments.server);
  EngineOptions options = arguments.engine;
  options.sequences = arguments.parallel;
  Checkpoint checkpoint = open_model(arguments.model, options);
  Engine engine(checkpoint, options);
  const ChatModel model(checkpoint, arguments.format);
  Scheduler scheduler(engine, engine.cache(), engine.limits());
  server::Service service(arguments.server, server::ModelCard(checkpoint, arguments.server.aliases), model, scheduler,
                          arguments.defaults(checkpoint));
  checkpoint.gguf.reset();
  server::Server server(service);
  engine.load();
  server.run();
}

}  // namespace tetrad::cli
