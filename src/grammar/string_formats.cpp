// The usual spellings of JSON Schema's string formats. Each pattern admits only valid values.

#include <fmt/core.h>

#include <map>

#include "grammar/pattern.h"

namespace tetrad::grammar {
namespace {

std::map<std::string, std::string> make_patterns() {
  const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00))";
  const std::string year = R"((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000))";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = "(" + year + "-" + day + "|" + leap_year + "-02-29)";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?([Zz]|[+-])" + clock + ")";
  const std::string hours = R"(T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S))";
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
  const std::string host = label + R"((\.)" + label + ")*";
  const std::string atom = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = octet + R"((\.)" + octet + "){3}";

  const std::string group = "[0-9A-Fa-f]{1,4}";
  const auto groups = [&](int least, int most) {
    return fmt::format("{0}(:{0}){{{1},{2}}}", group, least - 1, most - 1);
  };
  std::string ipv6 = groups(8, 8) + "|::([Ff]{4}:)?" + ipv4;
  for (int before = 0; before <= 7; ++before) {
    ipv6 += "|" + (before > 0 ? groups(before, before) : "") +
            "::" + (before < 7 ? "(" + groups(1, 7 - before) + ")?" : "");
  }

  const auto characters = [](const char* more) {
    return fmt::format("([A-Za-z0-9._~!$&'()*+,;={}-]|%[0-9A-Fa-f]{{2}})", more);
  };
  const std::string segments = "(/" + characters(":@") + "*)*";
  const std::string authority =
      "//(" + characters(":") + "*@)?(" + characters("") + R"(*|\[()" + ipv6 + R"()\])(:\d*)?)" + segments;
  const std::string tail = R"((\?)" + characters(":@/?") + "*)?(#" + characters(":@/?") + "*)?";
  const std::string uri =
      "[A-Za-z][A-Za-z0-9+.-]*:(" + authority + "|/?(" + characters(":@") + "+" + segments + ")?)" + tail;
  const std::string relative = "(" + authority + "|/(" + characters(":@") + "+" + segments + ")?|" + characters("@") +
                               "+" + segments + ")?" + tail;
  return {
      {"date", date},
      {"time", time},
      {"date-time", date + "[Tt]" + time},
      {"duration", R"(P(\d+W|(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)()" + hours + ")?|" + hours + ")"},
      {"email", atom + R"((\.)" + atom + ")*@" + host},
      {"hostname", host},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"uuid", "[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"},
      {"uri", uri},
      {"uri-reference", uri + "|" + relative},
  };
}

}  // namespace

std::optional<std::string> pattern_of_format(const std::string& format) {
  static const std::map<std::string, std::string> kPatterns = make_patterns();
  const auto found = kPatterns.find(format);
  return found == kPatterns.end() ? std::nullopt : std::optional("^(" + found->second + ")$");
}

}  // namespace tetrad::grammar
