#pragma once

#include "chat/format.h"

namespace tetrad::harmony {

constexpr Marker kStart{"<|start|>"};
constexpr Marker kChannel{"<|channel|>"};
constexpr Marker kConstrain{"<|constrain|>"};
constexpr Marker kMessage{"<|message|>"};
constexpr Marker kEnd{"<|end|>"};
constexpr Marker kReturn{"<|return|>"};
constexpr Marker kCall{"<|call|>"};
constexpr Marker kEndOfText{"<|endoftext|>"};

std::unique_ptr<ChatFormat> make_format(std::string_view chat_template);

}  // namespace tetrad::harmony
