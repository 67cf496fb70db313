#pragma once

#include "grammar/schema.h"

namespace tetrad::grammar {

// False only if no value has the shapes of two branches: their types or listed values differ, or those of a required
// property do.
bool may_overlap(SchemaReader& reader, const std::vector<std::vector<Shape>>& branches);

}  // namespace tetrad::grammar
