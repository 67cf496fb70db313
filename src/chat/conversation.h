#pragma once

#include <string>
#include <vector>

namespace tetrad {

enum class Role { system, user, assistant };

struct Message {
  Role role = Role::user;
  std::string content;
  std::string reasoning;
};

struct Conversation {
  std::vector<Message> messages;
  std::string date;  // YYYY-MM-DD; empty means today
};

}  // namespace tetrad
