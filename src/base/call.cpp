#include "base/call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace unisono::impl {

namespace {

std::string name_op(uint8_t code) {
  if (code == kScaledSumCode) return "scaled sum";
  if (code < kOpNames.size()) return std::string(kOpNames[code]);
  const bool has_short_items = item_elements(code) > 1 && code != kFunctionOfLongItems;
  return has_short_items ? fmt::format("the user's operator on items of {} elements", item_elements(code))
                         : "the user's operator";
}

}  // namespace

std::string describe(const Signature& signature, std::optional<int> peer) {
  if (size_t(signature.collective) >= kCollectives.size() || signature.type >= kTypes.size()) return "an unknown call";
  const CollectiveInfo& collective = info(signature.collective);
  std::vector<std::string> parts;
  if (collective.in != Extent::none || collective.out != Extent::none) {
    if (collective.lengths == Lengths::equal) parts.push_back(fmt::format("count={}", signature.count));
    if (collective.lengths == Lengths::shared) {
      parts.push_back(fmt::format("counts with sum {} and hash {:08x}", signature.count, signature.lengths_digest));
    }
    parts.emplace_back(kTypes[signature.type].name);
  }
  if (collective.reduces) parts.emplace_back(name_op(signature.op));
  if (is_over_parts(signature.collective)) {
    const uint32_t out_type = signature.parts.out_type;
    if (out_type != signature.type && out_type < kTypes.size())
      parts.push_back(fmt::format("output of {}", kTypes[out_type].name));
    if (const uint32_t total = signature.parts.total; total != 0) parts.push_back(fmt::format("total={}", total));
  }
  if (collective.root != Root::none) parts.push_back(fmt::format("root={}", signature.root));
  if (peer) parts.push_back(fmt::format("peer={}", *peer));
  const char* place = signature.placement == Placement::cuda ? " on the GPU" : " in a CUDA graph";
  return fmt::format("{}({}){}", collective.name, fmt::join(parts, ", "),
                     signature.placement == Placement::host ? "" : place);
}

}  // namespace unisono::impl
