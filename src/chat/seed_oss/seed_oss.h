#pragma once

#include "chat/format.h"

namespace tetrad::seed_oss {

constexpr Marker kBegin{"<seed:bos>"};
constexpr Marker kEnd{"<seed:eos>"};
constexpr Marker kThink{"<seed:think>"};
constexpr Marker kThinkEnd{"</seed:think>"};

std::unique_ptr<ChatFormat> make_format(std::string_view chat_template);

}  // namespace tetrad::seed_oss
