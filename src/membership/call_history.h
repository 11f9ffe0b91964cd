#pragma once

#include "base/call.h"
#include "base/published.h"

namespace unisono::impl {

// A copy of a rank's latest collectives.
struct RecentCalls {
  static constexpr uint64_t kLength = 32;

  [[nodiscard]] std::optional<Signature> find(uint64_t number) const {
    const bool is_here =
        number != 0 && number <= begun && begun - number < kLength && (known >> number % kLength & 1) != 0;
    return is_here ? std::optional(signatures[number % kLength]) : std::nullopt;
  }

  // The earliest call that both remember, and in which they differ.
  [[nodiscard]] std::optional<uint64_t> first_difference(const RecentCalls& other) const {
    for (uint64_t age = std::min(begun, kLength); age-- > 0;) {
      const std::optional<Signature> ours = find(begun - age);
      const std::optional<Signature> theirs = other.find(begun - age);
      if (ours && theirs && !ours->agrees_with(*theirs)) return begun - age;
    }
    return std::nullopt;
  }

  uint64_t begun = 0;
  uint64_t known = 0;  // A bit for each signature that was not being overwritten.
  std::array<Signature, kLength> signatures{};
};

// In shared memory. Ranks that chose different algorithms may never exchange a header, and find out from this.
class CallHistory {
 public:
  void record(uint64_t number, const Signature& signature) {
    signatures_[number % RecentCalls::kLength].store(number, signature);
    begun_.store(number, std::memory_order_release);
  }

  [[nodiscard]] RecentCalls recent() const {
    RecentCalls calls{begun_};
    for (uint64_t age = 0; age < std::min(calls.begun, RecentCalls::kLength); ++age) {
      const size_t place = (calls.begun - age) % RecentCalls::kLength;
      const std::optional<Signature> signature = signatures_[place].load(calls.begun - age);
      calls.signatures[place] = signature.value_or(Signature{});
      calls.known |= uint64_t{signature.has_value()} << place;
    }
    return calls;
  }

 private:
  std::atomic<uint64_t> begun_;
  std::array<Published<Signature>, RecentCalls::kLength> signatures_;
};

}  // namespace unisono::impl
