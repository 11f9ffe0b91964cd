#include "base/log.h"

#include <cstdio>

namespace unisono::impl {

void Log::write(const char* label, fmt::string_view format, fmt::format_args args) const {
  // One write per line keeps the lines of different ranks apart.
  const std::string line = fmt::format("unisono: rank {}: {}: {}\n", rank_, label, fmt::vformat(format, args));
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace unisono::impl
