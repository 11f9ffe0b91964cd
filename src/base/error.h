#pragma once

#include <fmt/core.h>
#include <unisono/unisono.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>

namespace unisono::impl {

// The one exception that the library throws. The C entry points turn it into a status and a message.
class Error : public std::runtime_error {
 public:
  Error(unisono_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] unisono_status status() const { return status_; }

 private:
  unisono_status status_;
};

[[noreturn, gnu::cold]] void throw_formatted(unisono_status status, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn, gnu::cold]] void fail(unisono_status status, fmt::format_string<const Args&...> format,
                                  const Args&... args) {
  throw_formatted(status, format, fmt::make_format_args(args...));
}

[[noreturn]] void fail_system(std::string_view action, int code = errno);

std::string system_message(int code);

// The exception that is being handled, whatever its type.
Error current_error();

}  // namespace unisono::impl
