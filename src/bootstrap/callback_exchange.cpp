#include "bootstrap/callback_exchange.h"

#include <algorithm>

namespace unisono::impl {
namespace {

void require_success(int result, const char* function) {
  if (result != 0) fail(UNISONO_SYSTEM_ERROR, "the caller's {} function returned {}", function, result);
}

class AllGatherExchange final : public Exchange {
 public:
  explicit AllGatherExchange(const unisono_comm_options& options)
      : Exchange(options.rank, options.rank_count), options_(options) {}

 private:
  // The caller's function takes blocks of one size, so the lengths go first.
  std::vector<std::string> trade(std::string_view mine) override {
    const uint64_t own_length = mine.size();
    std::vector<uint64_t> lengths(size());
    require_success(options_.all_gather(&own_length, lengths.data(), sizeof own_length, options_.context),
                    "all_gather");
    const size_t longest = *std::max_element(lengths.begin(), lengths.end());
    if (longest > kLongestMessage || lengths[rank()] != own_length) {
      fail(UNISONO_SYSTEM_ERROR, "the caller's all_gather function did not put each rank's bytes in that rank's block");
    }
    const std::string padded = std::string(mine).append(longest - own_length, '\0');
    std::string all(longest * size(), '\0');
    require_success(options_.all_gather(padded.data(), all.data(), longest, options_.context), "all_gather");
    std::vector<std::string> messages(size());
    for (int from = 0; from < size(); ++from) messages[from] = all.substr(from * longest, lengths[from]);
    return messages;
  }

  unisono_comm_options options_;
};

// Rank 0 reads everyone's message and stores them as one, so the store sees 2n reads and not n squared.
class StoreExchange final : public Exchange {
 public:
  StoreExchange(const unisono_comm_options& options, const Patience& patience)
      : Exchange(options.rank, options.rank_count), options_(options), patience_(patience) {}

  std::string share(std::string_view mine) override {
    ++round_;
    if (rank() == 0) set(0, mine);
    return get(0, {}, patience_.timeout);
  }

 private:
  std::vector<std::string> trade(std::string_view mine) override {
    ++round_;
    const Stopwatch stopwatch;
    if (rank() != 0) {
      set(rank(), mine);
      return unpack_round(get(0, stopwatch, patience_.timeout + 2s), size());
    }
    std::string reply;
    try {
      std::vector<std::string> messages{std::string(mine)};
      for (int from = 1; from < size(); ++from) messages.push_back(get(from, stopwatch, patience_.timeout));
      reply = pack_round(messages);
    } catch (const Error& error) {
      reply = pack_failed_round(error);
    }
    set(0, reply);
    return unpack_round(reply, size());
  }

  [[nodiscard]] std::string key(int from) const { return fmt::format("unisono/{}/{}", round_, from); }

  void set(int from, std::string_view value) const {
    require_success(options_.store_set(key(from).c_str(), value.data(), value.size(), options_.context), "store_set");
  }

  [[nodiscard]] std::string get(int from, const Stopwatch& stopwatch, Seconds limit) const {
    for (std::string value(kKiB, '\0');;) {
      size_t length = value.size();
      require_success(options_.store_get(key(from).c_str(), value.data(), &length, options_.context), "store_get");
      if (length > longest_round(size()))
        fail(UNISONO_SYSTEM_ERROR, "the store's value for {} is not Unisono's", key(from));
      const bool fitted = length <= value.size();
      if (length != 0) value.resize(length);
      if (length != 0 && fitted) return value;
      if (stopwatch.elapsed() >= limit) {
        fail(UNISONO_TIMED_OUT, "set-up has waited {:.3g} s for rank {} of {}", stopwatch.elapsed().count(), from,
             size());
      }
      if (length == 0) patience_.pause_after(stopwatch.elapsed());
    }
  }

  unisono_comm_options options_;
  Patience patience_;
  int round_ = 0;
};

}  // namespace

std::unique_ptr<Exchange> bootstrap_by_callbacks(const unisono_comm_options& options, const Patience& patience) {
  if (options.all_gather != nullptr) return std::make_unique<AllGatherExchange>(options);
  if (options.store_set == nullptr || options.store_get == nullptr)
    fail(UNISONO_INVALID_ARGUMENT, "a store needs both store_set and store_get");
  return std::make_unique<StoreExchange>(options, patience);
}

}  // namespace unisono::impl
