#pragma once

#include "bootstrap/noticeboard.h"
#include "os/patience.h"

namespace unisono::impl {

// The caller's key-value store. It may hold what earlier set-ups left, finished or not.
class Store final : public Noticeboard {
 public:
  Store(const unisono_comm_options& options, const Patience& patience);

  void post(const std::string& notice) override;
  std::string read() override;

  // One all-gather. Rank 0 reads everyone's message and stores them as one, so the store sees 2n reads and not n
  // squared.
  std::vector<std::string> trade(std::string_view mine);

 private:
  std::string collect(std::string_view mine);
  std::string contribute(std::string_view mine);
  [[nodiscard]] std::string key(int from) const;
  void set(const std::string& key, std::string_view value) const;
  // Empty if it is not set.
  [[nodiscard]] std::string get(const std::string& key) const;

  unisono_comm_options options_;
  Patience patience_;
  std::string nonce_;
  std::string session_;
  int round_ = 0;
};

// Throws unless one of the caller's functions has returned 0.
void require_success(int result, const char* function);

}  // namespace unisono::impl
