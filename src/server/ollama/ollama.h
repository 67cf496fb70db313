#pragma once

#include "server/api.h"

namespace tetrad::server::ollama {

void chat(Call& call);
void generate(Call& call);

}  // namespace tetrad::server::ollama
