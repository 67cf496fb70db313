#pragma once

#include <utility>

#include "chat/format.h"

namespace tetrad {

// Output that may open with its reasoning between two markers.
class ThinkParser final : public Parser {
 public:
  ThinkParser(Marker open, Marker close, bool opened, OnEvent on_event)
      : open_(open), close_(close), thinking_(opened), on_event_(std::move(on_event)) {}

  void text(std::string_view text) override {
    if (!text.empty()) on_event_({thinking_ ? Event::Kind::reasoning : Event::Kind::content, std::string(text)});
  }

  void marker(Marker marker) override {
    if (marker == open_ || marker == close_) thinking_ = marker == open_;
  }

 private:
  Marker open_;
  Marker close_;
  bool thinking_;
  OnEvent on_event_;
};

}  // namespace tetrad
