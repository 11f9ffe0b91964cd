#pragma once

#include <condition_variable>
#include <memory>

#include "bootstrap/exchange.h"

namespace unisono::impl {

// An exchange among threads that one caller has started. It needs no descriptor.
class ThreadExchange final : public Exchange {
 public:
  class Board {
   public:
    explicit Board(int size) : posted_(size) {}

    // For a rank that will never come: the others throw `reason`.
    void give_up(const Error& reason) {
      const std::scoped_lock lock(mutex_);
      failure_ = reason;
      changed_.notify_all();
    }

    // A round stays until the next is complete, which needs every rank to have read it.
    std::vector<std::string> trade(int rank, std::string_view mine) {
      std::unique_lock lock(mutex_);
      const uint64_t round = arrivals_ / posted_.size();
      posted_[rank] = mine;
      if (++arrivals_ % posted_.size() == 0) {
        complete_ = posted_;
        changed_.notify_all();
      }
      changed_.wait(lock, [&] { return arrivals_ / posted_.size() > round || failure_; });
      if (failure_) throw Error(*failure_);
      return complete_;
    }

   private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<std::string> posted_;
    std::vector<std::string> complete_;
    uint64_t arrivals_ = 0;
    std::optional<Error> failure_;
  };

  ThreadExchange(Board& board, int rank, int size) : Exchange(rank, size), board_(board) {}
  [[nodiscard]] bool is_in_one_process() const override { return true; }

 private:
  std::vector<std::string> trade(std::string_view mine) override { return board_.trade(rank(), mine); }

  Board& board_;
};

}  // namespace unisono::impl
