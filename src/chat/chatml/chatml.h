#pragma once

#include "chat/format.h"

namespace tetrad::chatml {

constexpr Marker kStart{"<|im_start|>"};
constexpr Marker kEnd{"<|im_end|>"};
constexpr Marker kEndOfText{"<|endoftext|>"};
constexpr Marker kThink{"<think>"};
constexpr Marker kThinkEnd{"</think>"};

std::unique_ptr<ChatFormat> make_format(std::string_view chat_template);

}  // namespace tetrad::chatml
