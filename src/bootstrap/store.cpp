// Rank 0 announces a random session, under which all other keys lie, so it never reads anything old. Another rank may
// find an old session first. It knows so because the reply lacks its nonce, and looks for the next.

#include "bootstrap/store.h"

#include "base/text.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr const char* kSessionKey = "unisono/session";
constexpr const char* kNoticeKey = "unisono/notice";
constexpr size_t kNonceBytes = 16;

}  // namespace

void require_success(int result, const char* function) {
  if (result != 0) fail(UNISONO_SYSTEM_ERROR, "the caller's {} function returned {}", function, result);
}

Store::Store(const unisono_comm_options& options, const Patience& patience)
    : options_(options), patience_(patience), nonce_(fmt::format("{:016x}", random_word())) {
  if (options.store_set == nullptr || options.store_get == nullptr)
    fail(UNISONO_INVALID_ARGUMENT, "a store needs both store_set and store_get");
  name = "the store";
  rank = options.rank;
  size = options.rank_count;
  outlives_ranks = outlives_failure = true;
}

void Store::post(const std::string& notice) {
  if (rank == 0) set(kNoticeKey, notice);
}

std::string Store::read() { return get(kNoticeKey); }

std::vector<std::string> Store::trade(std::string_view mine) {
  ++round_;
  return unpack_round(rank == 0 ? collect(mine) : contribute(mine), size);
}

std::string Store::collect(std::string_view mine) {
  if (round_ == 1) set(kSessionKey, session_ = nonce_);
  std::vector<std::string> messages(size);
  messages[0] = mine;
  std::string nonces(size * kNonceBytes, ' ');
  const auto hear = [&](int from) {
    const std::string value = get(key(from));
    if (value.size() < kNonceBytes) return false;
    value.copy(&nonces[from * kNonceBytes], kNonceBytes);
    messages[from] = value.substr(kNonceBytes);
    return true;
  };
  std::string reply;
  try {
    const Stopwatch stopwatch;
    std::vector<int> missing;
    for (int from = 1; from < size; ++from) {
      bool is_heard = false;
      while (!(is_heard = hear(from)) && stopwatch.elapsed() < patience_.timeout)
        patience_.pause_after(stopwatch.elapsed());
      if (!is_heard) missing.push_back(from);
    }
    if (!missing.empty())
      fail(UNISONO_TIMED_OUT, "set-up has waited {:.3g} s for {} of {}", stopwatch.elapsed().count(),
           name_ranks(missing), size);
    reply = pack_round(messages);
  } catch (const Error& error) {
    reply = pack_failed_round(error);
  }
  set(key(0), nonces + reply);
  return reply;
}

std::string Store::contribute(std::string_view mine) {
  const size_t header = size * kNonceBytes;
  // A reply that comes while this rank looks on is current, even if rank 0 failed before it had read this rank's nonce.
  bool is_current = round_ > 1;
  if (is_current) set(key(rank), nonce_ + std::string(mine));
  for (const Stopwatch stopwatch;; patience_.pause_after(stopwatch.elapsed())) {
    // Read before the reply: rank 0 may reply with a failure and begin its next session at once.
    const std::string latest = round_ == 1 ? get(kSessionKey).substr(0, kNonceBytes) : session_;
    const std::string reply = session_.empty() ? "" : get(key(0));
    if (reply.size() > header) {
      const std::string heard = reply.substr(rank * kNonceBytes, kNonceBytes);
      if (heard == nonce_ || (is_current && trim(heard).empty())) return reply.substr(header);
    }
    is_current |= reply.empty();
    if (latest != session_) {
      is_current = false;
      session_ = latest;
      set(key(rank), nonce_ + std::string(mine));
    }
    if (stopwatch.elapsed() >= patience_.timeout + 2s)
      fail(UNISONO_TIMED_OUT, "set-up has waited {:.3g} s for rank 0 of {}", stopwatch.elapsed().count(), size);
  }
}

std::string Store::key(int from) const { return fmt::format("unisono/{}/{}/{}", session_, round_, from); }

void Store::set(const std::string& key, std::string_view value) const {
  require_success(options_.store_set(key.c_str(), value.data(), value.size(), options_.context), "store_set");
}

std::string Store::get(const std::string& key) const {
  std::string value(kKiB, '\0');
  for (bool fitted = false; !fitted;) {
    size_t length = value.size();
    require_success(options_.store_get(key.c_str(), value.data(), &length, options_.context), "store_get");
    if (length > longest_round(size)) fail(UNISONO_SYSTEM_ERROR, "the store's value for {} is not Unisono's", key);
    fitted = length <= value.size();
    value.resize(length);
  }
  return value;
}

}  // namespace unisono::impl
