#pragma once

#include "server/call.h"

namespace tetrad::server::anthropic {

// A Messages request as a conversation.
Conversation read_conversation(Call& call, const Json& request);

}  // namespace tetrad::server::anthropic
