#include "bootstrap/server.h"

#include "base/settings.h"
#include "base/text.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

// These shares of a process's descriptors leave most of them to the program, however low its limit.
size_t most_ranks_without_tree(size_t limit, bool is_local) {
  return std::clamp<size_t>(limit / 8, 3, is_local ? 128 : 32);
}
size_t most_children(size_t limit) { return std::clamp<size_t>(limit / 16, 2, 8); }
size_t most_passing(size_t limit) { return std::clamp<size_t>(limit / 16, 2, 64); }

}  // namespace

BootstrapServer::BootstrapServer(std::span<const Address> addresses, const Secret& secret, const NetworkRules& rules,
                                 Seconds timeout, Log log, Seconds linger)
    : listener_(std::in_place, addresses, secret, 0, rules),
      descriptor_limit_(descriptor_limit()),
      timeout_(timeout),
      linger_(linger),
      log_(log),
      thread_(start_thread("unisono-boot", [this] { serve(); })) {}

BootstrapServer::~BootstrapServer() {
  closing_ = true;
  if (const std::scoped_lock lock(mutex_); alarm_) alarm_->ring();
  thread_.join();
}

void BootstrapServer::give_up(const Error& error) {
  const std::scoped_lock lock(mutex_);
  reason_to_give_up_ = error;
  if (alarm_) alarm_->ring();
}

void BootstrapServer::serve() {
  std::optional<Stopwatch> closing;
  while (!deserted() && !(closing && everyone_is_served(closing->elapsed()))) {
    try {
      serve_once();
    } catch (...) {
      listener_.reset();
      end_with(current_error());
    }
    if (closing_ && !closing) closing.emplace();
  }
  listener_.reset();
  clients_.clear();
  spare_descriptor_.reset();
  const std::scoped_lock lock(mutex_);
  alarm_.reset();
  finished_ = true;
}

void BootstrapServer::serve_once() {
  const Alarm& alarm = alarm_.value();
  std::vector<pollfd> interests{alarm.interest()};
  if (listener_ && has_room()) listener_->add_interests(interests);
  for (const auto& [rank, client] : clients_) {
    if (!client.stream.closed()) interests.push_back(client.stream.interest());
  }
  wait_for_any(interests, kLongestBlindWait);
  alarm.clear();
  if (const std::scoped_lock lock(mutex_); reason_to_give_up_) end_with(*reason_to_give_up_);
  // In this order, a rank that has started again is not taken for a second one of its number.
  collect();
  if (listener_ && has_room()) admit_callers();
  reply();
  watch_time();
  for (auto& [rank, client] : clients_) client.is_done |= failure_ && client.stream.flush();
  std::erase_if(clients_, [](const auto& entry) { return entry.second.is_done; });
}

size_t BootstrapServer::passing() const {
  return std::ranges::count_if(clients_, [](const auto& entry) { return entry.second.is_passing; });
}

bool BootstrapServer::has_room() const { return passing() < most_passing(descriptor_limit_); }

bool BootstrapServer::deserted() const {
  return (!listener_ || round_.elapsed() >= timeout_ + linger_) &&
         std::ranges::all_of(clients_, [](const auto& entry) { return entry.second.stream.closed(); });
}

bool BootstrapServer::everyone_is_served(Seconds waited) {
  if (listener_ && waited < linger_) return false;
  return waited >= kLinger || std::ranges::all_of(clients_, [](auto& entry) { return entry.second.stream.flush(); });
}

// After a failure it goes on listening, so that ranks which come late hear the reason.
void BootstrapServer::admit_callers() {
  Listener& listener = listener_.value();
  for (Admitted& caller : listener.admit()) admit(std::move(caller));
  if (const std::optional<Error>& obstacle = listener.obstacle()) {
    spare_descriptor_.reset();
    end_with({obstacle->status(), fmt::format("the process at which the ranks meet {}", obstacle->what())});
  }
  // Frees the address for the job's next communicator, before any rank can ask for one.
  if (size_ != 0 && std::ssize(seats_) >= size_) listener_.reset();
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
                                            seats_.begin()->first, size_)});
  }
  const bool is_again = !seats_.try_emplace(rank).second;
  if (is_again) end_with({UNISONO_MISMATCH, fmt::format("two callers both claim to be rank {}", rank)});
  Client client{{std::move(caller.socket), kLongestUpward}};
  if (!error_) {
    seat(rank, client);
  } else if (is_again && error_->status() != UNISONO_MISMATCH) {
    client.stream.send(pack(Downward::bygone) + pack_failed_round(*error_));
  } else {
    client.stream.send(failure_);
  }
  clients_.emplace(rank, std::move(client));
}

// Rank 0 gets no children, since its process mostly bears the server.
void BootstrapServer::seat(int rank, Client& client) {
  if (rank == 0 || size_t(size_) <= most_ranks_without_tree(descriptor_limit_, is_local_)) return;
  const int fan_out = int(most_children(descriptor_limit_));
  const int index = int(tree_.size());
  tree_.push_back(rank);
  seats_[rank].parent = index < fan_out ? -1 : tree_[index / fan_out - 1];
  seats_[rank].children = std::clamp(size_ - 1 - (index + 1) * fan_out, 0, fan_out);
  client.is_passing = index >= fan_out;
  client.is_placed = false;
  place(rank, client);
}

void BootstrapServer::place(int rank, Client& client) {
  const Seat& seat = seats_[rank];
  if (seat.parent >= 0 && !doorways_.contains(seat.parent)) return;
  TreePosition position{seat.parent, seat.children, int32_t{is_local_}};
  if (seat.parent >= 0) position.parent_doorway = doorways_[seat.parent];
  client.stream.send(pack(Downward::position, position));
  client.is_placed = true;
}

void BootstrapServer::hear(int rank, Client& client, std::string_view message) {
  Reader reader(message);
  switch (reader.take<Upward>()) {
    case Upward::contribution: {
      const auto seat = seats_.find(reader.take<int32_t>());
      if (seat != seats_.end() && !std::exchange(seat->second.message, reader.rest())) ++contributions_;
      return;
    }
    case Upward::failure: return end_with(unpack_error(reader));
    case Upward::doorway: doorways_[rank] = reader.take<Doorway>(); return;
    case Upward::linked: client.is_done = true; client.is_passing = false;
  }
}

void BootstrapServer::collect() {
  for (auto& [rank, client] : clients_) {
    client.stream.flush();
    while (const std::optional<std::string> message = client.stream.receive()) hear(rank, client, *message);
    // After the last round ranks hang up in good order. Those still here then have that round's reply ahead of this.
    if (client.stream.closed() && !client.is_done)
      end_with({UNISONO_RANK_LOST, fmt::format("rank {} died during set-up", rank)});
  }
  for (auto& [rank, client] : clients_) {
    if (!client.is_placed && !failure_) place(rank, client);
  }
}

void BootstrapServer::reply() {
  if (failure_ || size_ == 0 || contributions_ < size_ || passing() != 0) return;
  std::vector<std::string> messages;
  messages.reserve(size_);
  for (auto& [rank, seat] : seats_) messages.push_back(std::exchange(seat.message, std::nullopt).value());
  const MessageStream::Framed round = MessageStream::frame(pack(Downward::round) + pack_round(messages));
  for (auto& [rank, client] : clients_) {
    if (!client.is_done) client.stream.send(round);
  }
  contributions_ = 0;
  round_ = {};
}

void BootstrapServer::watch_time() {
  const bool expired = round_.elapsed() >= timeout_;
  if (failure_ || size_ == 0 || (!expired && (warned_ || round_.elapsed() < warning_delay(timeout_)))) return;
  // A rank whose parent is late cannot be heard.
  const auto is_late = [&](int rank) {
    const auto seat = seats_.find(rank);
    if (seat == seats_.end()) return true;
    if (seat->second.message) return clients_.contains(rank) && clients_.at(rank).is_passing;
    return seat->second.parent < 0 || seats_[seat->second.parent].message.has_value();
  };
  std::vector<int> missing;
  for (int rank = 0; rank < size_; ++rank) {
    if (is_late(rank)) missing.push_back(rank);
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
  failure_ = MessageStream::frame(pack(Downward::round) + pack_failed_round(error));
  for (auto& [rank, client] : clients_) client.stream.send(failure_);
}

}  // namespace unisono::impl
