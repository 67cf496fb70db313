#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>

#include "base/text.h"

namespace tetrad {
namespace {

std::atomic<LogLevel> least_level = LogLevel::info;
std::mutex stderr_mutex;
bool status_shown = false;

void erase_status() {
  if (std::exchange(status_shown, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace

void set_log_level(LogLevel level) { least_level = level; }

void log_line(LogLevel level, std::string_view message) {
  if (level < least_level) return;
  const std::string prefix = level == LogLevel::error ? "error: " : level == LogLevel::warning ? "warning: " : "";
  const std::scoped_lock lock(stderr_mutex);
  erase_status();
  std::fputs((prefix + printable(message) + "\n").c_str(), stderr);
}

void show_status(std::string_view line) {
  winsize terminal{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) != 0) return;
  const std::scoped_lock lock(stderr_mutex);
  erase_status();
  // A line that wraps cannot be overwritten.
  if (terminal.ws_col > 0) line = line.substr(0, terminal.ws_col - 1);
  std::fputs(printable(line).c_str(), stderr);
  status_shown = !line.empty();
}

}  // namespace tetrad
