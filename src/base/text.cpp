#include "base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

namespace unisono::impl {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = char(letter - 'A' + 'a');
  }
  return result;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (const auto part = trim(text.substr(start, end - start)); !part.empty()) parts.push_back(part);
    start = end + 1;
  }
  return parts;
}

std::string join(std::span<const std::string_view> parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') result += '\\';
    result += code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return result + '"';
}

std::string name_ranks(std::span<const int> ranks) {
  std::string result = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    result += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) result += fmt::format("-{}", ranks[last]);
  }
  return result;
}

std::string tabulate_by_rank(std::span<const std::string> texts) {
  std::map<std::string_view, std::vector<int>> groups;
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    if (!texts[rank].empty()) groups[texts[rank]].push_back(int(rank));
  }
  std::map<int, std::pair<std::string, std::string_view>> rows;
  size_t width = 0;
  for (const auto& [text, ranks] : groups) {
    const auto& row = rows[ranks.front()] = {name_ranks(ranks) + ':', text};
    width = std::max(width, row.first.size());
  }
  std::string result;
  for (const auto& [first, row] : rows) result += fmt::format("\n  {:{}} {}", row.first, width, row.second);
  return result;
}

}  // namespace unisono::impl
