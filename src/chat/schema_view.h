#pragma once

#include "base/json.h"

// A prompt shows any schema as well as it can. Its faults are for the grammar to report.
namespace tetrad {

inline Json keyword(const Json& schema, std::string_view key) { return schema.is_object() ? schema[key] : Json(); }
inline std::string text_of(const Json& value) { return value.is_string() ? value.string() : ""; }
inline std::vector<Json> list_of(const Json& value) { return value.is_array() ? value.items() : std::vector<Json>(); }

}  // namespace tetrad
