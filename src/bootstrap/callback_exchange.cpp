#include "bootstrap/callback_exchange.h"

#include <algorithm>

#include "bootstrap/store.h"
#include "bootstrap/token.h"

namespace unisono::impl {
namespace {

Exchange::Seal seal_for(const Settings& settings) { return {token_secret(settings), settings.encrypt}; }

class AllGatherExchange final : public Exchange {
 public:
  AllGatherExchange(const unisono_comm_options& options, const Settings& settings)
      : Exchange(options.rank, options.rank_count, seal_for(settings)), options_(options) {}

 private:
  // The caller's function takes blocks of one size, so the lengths go first.
  std::vector<std::string> trade(std::string_view mine) override {
    const uint64_t own_length = mine.size();
    std::vector<uint64_t> lengths(size());
    require_success(options_.all_gather(&own_length, lengths.data(), sizeof own_length, options_.context),
                    "all_gather");
    const size_t longest = *std::max_element(lengths.begin(), lengths.end());
    if (longest > longest_round(1) || lengths[rank()] != own_length) {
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

class StoreExchange final : public Exchange {
 public:
  StoreExchange(const unisono_comm_options& options, const Settings& settings)
      : Exchange(options.rank, options.rank_count, seal_for(settings)), store_(options, Patience(settings)) {}

 private:
  std::vector<std::string> trade(std::string_view mine) override { return store_.trade(mine); }

  Store store_;
};

// One round of an exchange, to move to a better one.
class FirstRound final : public Noticeboard {
 public:
  explicit FirstRound(std::unique_ptr<Exchange> exchange) : exchange_(std::move(exchange)) {
    name = "the caller's store or all-gather";
    rank = exchange_->rank();
    size = exchange_->size();
  }

  void post(const std::string& notice) override { notice_ = exchange_->all_gather(rank == 0 ? notice : "").front(); }
  std::string read() override { return notice_; }

 private:
  std::unique_ptr<Exchange> exchange_;
  std::string notice_;
};

}  // namespace

std::unique_ptr<Exchange> bootstrap_by_callbacks(const unisono_comm_options& options, const Settings& settings) {
  // A store sends every round to every rank. More than these are on several hosts, and can meet there instead.
  constexpr int kMostRanksInStore = 1024;
  std::unique_ptr<Exchange> exchange;
  if (options.all_gather != nullptr) {
    exchange = std::make_unique<AllGatherExchange>(options, settings);
  } else {
    exchange = std::make_unique<StoreExchange>(options, settings);
    if (exchange->size() > kMostRanksInStore)
      return bootstrap_through(std::make_shared<Store>(options, Patience(settings)), settings);
  }
  if (!settings.encrypt) return exchange;
  return bootstrap_through(std::make_shared<FirstRound>(std::move(exchange)), settings);
}

}  // namespace unisono::impl
