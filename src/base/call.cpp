#include "base/call.h"

#include <fmt/core.h>

namespace unisono::impl {

std::string describe(const Signature& signature) {
  if (size_t(signature.collective) >= kCollectives.size() || signature.type >= kTypes.size()) return "an unknown call";
  const CollectiveInfo& collective = info(signature.collective);
  std::string text(collective.name);
  text += '(';
  if (collective.in != Extent::none) text += fmt::format("count={}, {}", signature.count, kTypes[signature.type].name);
  if (collective.reduces) {
    text += fmt::format(", {}", signature.op < kOpNames.size() ? kOpNames[signature.op] : "an unknown operator");
  }
  if (collective.rooted) text += fmt::format(", root={}", signature.root);
  return text + (signature.placement == Placement::cuda ? ") on the GPU" : ")");
}

}  // namespace unisono::impl
