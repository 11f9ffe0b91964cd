#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/keyed_hash.h"
#include "base/time.h"

namespace unisono::impl {

// The one thing that set-up needs from a launcher or a caller: a slow all-gather of short messages.
class Exchange {
 public:
  static constexpr size_t kLongestMessage = 64 * kKiB;

  // What every message shows of its sender, where that has not been checked at a door. It must be the same on all
  // ranks.
  struct Seal {
    Secret token;  // Zero if none is set.
    bool encrypts;
  };

  Exchange(int rank, int size, const Seal& seal = {});
  virtual ~Exchange() = default;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  // What all ranks knew before they met, and did not send. Zero if there is no such thing.
  [[nodiscard]] virtual Secret secret() const { return seal_.token; }

  // Whether all ranks are known to be threads of this process.
  [[nodiscard]] virtual bool is_in_one_process() const { return size_ == 1; }

  // From this rank to where the ranks meet, as far as that is known.
  [[nodiscard]] virtual Seconds round_trip() const { return {}; }

  // Throws the reason of a rank that withdrew.
  std::vector<std::string> all_gather(std::string_view mine);

  template <class T>
  std::vector<T> all_gather_values(const T& mine) {
    std::vector<T> values;
    for (const std::string& bytes : all_gather(bytes_of(mine))) values.push_back(Reader(bytes).take<T>());
    return values;
  }

  // Takes the place of this rank's next all_gather, so that the others fail with its reason instead of waiting.
  void withdraw(const Error& reason) noexcept;

 protected:
  virtual std::vector<std::string> trade(std::string_view mine) = 0;

 private:
  [[nodiscard]] std::string sealed(std::string_view body) const;
  [[nodiscard]] uint64_t proof(int from, std::string_view body) const;

  int rank_;
  int size_;
  Seal seal_;
  int round_ = 0;
  bool over_ = false;
};

// What the ranks get from whoever collects a round: all messages, or the error that ended set-up.
std::string pack_round(const std::vector<std::string>& messages);
std::string pack_failed_round(const Error& error);
std::vector<std::string> unpack_round(std::string_view round, int size);
constexpr size_t longest_round(int size) { return size_t(size) * (Exchange::kLongestMessage + kCacheLine); }

class SoloExchange final : public Exchange {
 public:
  SoloExchange() : Exchange(0, 1) {}

 private:
  std::vector<std::string> trade(std::string_view mine) override { return {std::string(mine)}; }
};

}  // namespace unisono::impl
