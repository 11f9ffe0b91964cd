#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>

namespace unisono::impl {

// A value that one thread writes and any process reads, without a lock that a dying writer could keep. Zeroed memory is
// one with version 0.
template <class T>
class Published {
 public:
  // Each store needs a new version above zero.
  void store(uint64_t version, const T& value) {
    const auto words = std::bit_cast<Words>(value);
    version_.store(0, std::memory_order_relaxed);
    for (size_t i = 0; i < words.size(); ++i) words_[i].store(words[i], std::memory_order_release);
    version_.store(version, std::memory_order_release);
  }

  [[nodiscard]] uint64_t version() const { return version_; }

  // Nothing unless it holds that version throughout.
  [[nodiscard]] std::optional<T> load(uint64_t version) const {
    if (version == 0 || version_ != version) return std::nullopt;
    Words words{};
    for (size_t i = 0; i < words.size(); ++i) words[i] = words_[i];
    return version_ == version ? std::optional(std::bit_cast<T>(words)) : std::nullopt;
  }

 private:
  using Words = std::array<uint64_t, sizeof(T) / sizeof(uint64_t)>;

  std::atomic<uint64_t> version_;
  std::array<std::atomic<uint64_t>, sizeof(T) / sizeof(uint64_t)> words_;
};

}  // namespace unisono::impl
