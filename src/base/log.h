#pragma once

#include <fmt/core.h>

namespace unisono::impl {

enum class LogLevel { off, warn, info };

// Lines on standard error, marked with the rank that wrote them.
class Log {
 public:
  Log(LogLevel level, int rank) : level_(level), rank_(rank) {}

  template <class... Args>
  void warn(fmt::format_string<const Args&...> format, const Args&... args) const {
    if (level_ >= LogLevel::warn) write("warning", format, fmt::make_format_args(args...));
  }

  template <class... Args>
  void info(fmt::format_string<const Args&...> format, const Args&... args) const {
    if (level_ >= LogLevel::info) write("info", format, fmt::make_format_args(args...));
  }

 private:
  void write(const char* label, fmt::string_view format, fmt::format_args args) const;

  LogLevel level_;
  int rank_;
};

}  // namespace unisono::impl
