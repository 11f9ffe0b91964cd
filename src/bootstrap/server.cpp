#include "bootstrap/server.h"

#include "base/settings.h"
#include "base/text.h"
#include "bootstrap/exchange.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr Seconds kLinger = 2s;

}  // namespace

BootstrapServer::BootstrapServer(const Address& address, const Secret& secret, Seconds timeout, Log log)
    : listener_(std::in_place, address, secret, 0),
      timeout_(timeout),
      log_(log),
      thread_(start_thread("unisono-boot", [this] { serve(); })) {}

BootstrapServer::~BootstrapServer() {
  closing_ = true;
  alarm_.ring();
  thread_.join();
}

void BootstrapServer::give_up(const Error& error) {
  const std::scoped_lock lock(mutex_);
  reason_to_give_up_ = error;
  alarm_.ring();
}

// After a failure it goes on listening, so that ranks which come late hear the reason. It then hangs up on each as soon
// as it has been told, and so needs few descriptors.
void BootstrapServer::admit_callers() {
  for (Admitted& caller : listener_->admit()) admit(std::move(caller));
  if (const std::optional<Error>& obstacle = listener_->obstacle()) {
    spare_descriptor_.reset();
    end_with({obstacle->status(), fmt::format("the process at which the ranks meet {}", obstacle->what())});
  }
  for (auto entry = clients_.begin(); failure_ && entry != clients_.end();) {
    const bool is_told = entry->second.stream.flush();
    if (is_told) told_.insert(entry->first);
    entry = is_told ? clients_.erase(entry) : std::next(entry);
  }
  // Frees the address for the job's next communicator, before any rank can ask for one.
  if (size_ != 0 && int(failure_ ? told_.size() : clients_.size()) >= size_) listener_.reset();
}

void BootstrapServer::serve() {
  std::optional<Stopwatch> closing;
  while (!deserted() && (!closing || (!everyone_is_served() && closing->elapsed() < kLinger))) {
    try {
      std::vector<pollfd> interests{alarm_.interest()};
      if (listener_) listener_->add_interests(interests);
      for (const auto& [rank, client] : clients_) {
        if (!client.stream.closed()) interests.push_back(client.stream.interest());
      }
      wait_for_any(interests, kLongestBlindWait);
      alarm_.clear();
      if (const std::scoped_lock lock(mutex_); reason_to_give_up_) end_with(*reason_to_give_up_);
      if (listener_) admit_callers();
      collect();
      watch_time();
    } catch (...) {
      listener_.reset();
      end_with(current_error());
    }
    if (closing_ && !closing) closing.emplace();
  }
  listener_.reset();
  clients_.clear();
  finished_ = true;
}

bool BootstrapServer::deserted() const {
  return (!listener_ || round_.elapsed() >= timeout_ + kLinger) &&
         std::all_of(clients_.begin(), clients_.end(), [](const auto& entry) { return entry.second.stream.closed(); });
}

bool BootstrapServer::everyone_is_served() {
  return !listener_ &&
         std::all_of(clients_.begin(), clients_.end(), [](auto& entry) { return entry.second.stream.flush(); });
}

void BootstrapServer::admit(Admitted caller) {
  const int rank = int(std::clamp<int64_t>(caller.greeting.from, -1, kMostRanks));
  const int size = caller.greeting.rank_count;
  if (caller.greeting.purpose != Purpose::bootstrap || rank < 0 || rank >= size || size > kMostRanks) return;
  if (size_ == 0) {
    size_ = size;
    round_ = {};
  }
  if (size != size_ && !failure_) {
    end_with({UNISONO_MISMATCH, fmt::format("rank {} expects {} ranks, but rank {} expects {}", rank, size,
                                            clients_.begin()->first, size_)});
  } else if (clients_.contains(rank)) {
    end_with({UNISONO_MISMATCH, fmt::format("two callers both claim to be rank {}", rank)});
  }
  MessageStream stream(std::move(caller.socket), Exchange::kLongestMessage);
  if (failure_) stream.send(failure_);
  clients_.emplace(rank, Client{std::move(stream), {}});
}

void BootstrapServer::collect() {
  int complete = 0;
  for (auto& [rank, client] : clients_) {
    client.stream.flush();
    if (auto message = client.stream.receive()) client.message = std::move(message);
    if (client.message) ++complete;
    // After the last round ranks hang up in good order. Those still here then have that round's reply ahead of this.
    if (client.stream.closed()) end_with({UNISONO_RANK_LOST, fmt::format("rank {} died during set-up", rank)});
  }
  if (failure_ || complete == 0 || complete < size_) return;
  std::vector<std::string> messages;
  messages.reserve(size_);
  for (auto& [rank, client] : clients_) messages.push_back(*std::exchange(client.message, std::nullopt));
  reply(messages);
  round_ = {};
}

void BootstrapServer::reply(const std::vector<std::string>& messages) {
  if (size_ > kMostRanksWithoutTree && positions_.empty()) {
    std::vector<TreeAddress> addresses(size_);
    std::ranges::transform(messages, addresses.begin(),
                           [](const std::string& address) { return Reader(address).take<TreeAddress>(); });
    positions_ = arrange_tree(addresses);
    for (auto& [rank, client] : clients_) client.stream.send(pack_round({pack(positions_[rank])}));
    return;
  }
  const MessageStream::Framed round = MessageStream::frame(pack_round(messages));
  const MessageStream::Framed go_ahead = MessageStream::frame(pack_round({}));
  for (auto& [rank, client] : clients_)
    client.stream.send(positions_.empty() || positions_[rank].parent < 0 ? round : go_ahead);
}

void BootstrapServer::watch_time() {
  const bool expired = round_.elapsed() >= timeout_;
  if (failure_ || size_ == 0 || (!expired && (warned_ || round_.elapsed() < warning_delay(timeout_)))) return;
  std::vector<int> missing;
  for (int rank = 0; rank < size_; ++rank) {
    const auto found = clients_.find(rank);
    if (found == clients_.end() || !found->second.message) missing.push_back(rank);
  }
  const std::string text =
      fmt::format("set-up has waited {:.3g} s for {} of {}", round_.elapsed().count(), name_ranks(missing), size_);
  if (expired) {
    end_with({UNISONO_TIMED_OUT, text});
  } else {
    log_.warn("{}", text);
    warned_ = true;
  }
}

void BootstrapServer::end_with(const Error& error) {
  if (failure_) return;
  error_ = error;
  has_error_ = true;
  failure_ = MessageStream::frame(pack_failed_round(error));
  for (auto& [rank, client] : clients_) client.stream.send(failure_);
}

}  // namespace unisono::impl
