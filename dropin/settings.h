// The few of Unisono's settings that the drop-ins read for themselves.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>

namespace unisono::dropin {

// In lower case, and empty for the default.
inline std::string setting(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  std::string word;
  std::istringstream(value != nullptr ? value : "") >> word;
  for (char& letter : word) letter = char(std::tolower(static_cast<unsigned char>(letter)));
  return word == "default" ? "" : word;
}

inline bool log_is_among(std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, setting("UNISONO_LOG")) != 0;
}

inline bool log_is_off() { return log_is_among({"0", "off", "no", "false", "none", "disable", "disabled"}); }

}  // namespace unisono::dropin
