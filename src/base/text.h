#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace unisono::impl {

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);

// The trimmed, non-empty parts between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

std::string join(std::span<const std::string_view> parts, std::string_view separator = ", ");

// In quotes, with control characters escaped, so that a user's text cannot pose as part of a message.
std::string quote(std::string_view text);

// "rank 3" or "ranks 0-2, 5", from ranks in ascending order.
std::string name_ranks(std::span<const int> ranks);

// One indented line per distinct text, with the ranks that gave it. Ranks with an empty text are left out.
std::string tabulate_by_rank(std::span<const std::string> texts);

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// Text inside a struct that goes to shared memory or over the wire. Longer text is cut.
template <size_t Capacity>
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(std::string_view text) { text.copy(characters_.data(), Capacity); }
  [[nodiscard]] std::string_view view() const {
    return {characters_.begin(), std::find(characters_.begin(), characters_.end(), '\0')};
  }

 private:
  std::array<char, Capacity> characters_{};
};

}  // namespace unisono::impl
