#include "control/meeting_server.h"

#include "base/settings.h"
#include "base/text.h"
#include "control/exchange.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr Seconds kLongestPoll = 50ms;
constexpr Seconds kLinger = 2s;

}  // namespace

MeetingServer::MeetingServer(const Address& address, const Secret& secret, Seconds timeout, Log log)
    : gate_(std::in_place, address, secret, 0),
      timeout_(timeout),
      log_(log),
      thread_(start_thread("unisono-meeting", [this] { serve(); })) {}

MeetingServer::~MeetingServer() {
  closing_ = true;
  alarm_.ring();
  thread_.join();
}

void MeetingServer::serve() {
  std::optional<Stopwatch> closing;
  while (!deserted() && (!closing || (!everyone_is_served() && closing->elapsed() < kLinger))) {
    try {
      std::vector<pollfd> interests{alarm_.interest()};
      if (gate_) gate_->add_interests(interests);
      for (const auto& [rank, attendee] : attendees_) {
        if (!attendee.stream.closed()) interests.push_back(attendee.stream.interest());
      }
      wait_for_any(interests, kLongestPoll);
      alarm_.clear();
      if (gate_) {
        for (Guest& guest : gate_->admit()) admit(std::move(guest));
        // Frees the address for the job's next communicator, before any rank can ask for one.
        if (size_ != 0 && int(attendees_.size()) == size_) gate_.reset();
      }
      collect();
      watch_time();
    } catch (...) {
      gate_.reset();
      end_with(current_error());
    }
    if (closing_ && !closing) closing.emplace();
  }
  gate_.reset();
  attendees_.clear();
  finished_ = true;
}

bool MeetingServer::deserted() const {
  return (!gate_ || round_.elapsed() >= timeout_ + kLinger) &&
         std::all_of(attendees_.begin(), attendees_.end(),
                     [](const auto& entry) { return entry.second.stream.closed(); });
}

bool MeetingServer::everyone_is_served() {
  return !gate_ &&
         std::all_of(attendees_.begin(), attendees_.end(), [](auto& entry) { return entry.second.stream.flush(); });
}

void MeetingServer::admit(Guest guest) {
  const int rank = guest.greeting.from;
  const int size = guest.greeting.rank_count;
  if (guest.greeting.purpose != Purpose::meeting || rank < 0 || rank >= size || size > kMostRanks) return;
  if (size_ == 0) {
    size_ = size;
    round_ = {};
  }
  if (size != size_) {
    end_with({UNISONO_MISMATCH, fmt::format("rank {} expects {} ranks, but rank {} expects {}", rank, size,
                                            attendees_.begin()->first, size_)});
  } else if (attendees_.contains(rank)) {
    end_with({UNISONO_MISMATCH, fmt::format("two callers both claim to be rank {}", rank)});
  }
  MessageStream stream(std::move(guest.socket), Exchange::kLongestMessage);
  if (failure_) stream.send(failure_);
  attendees_.emplace(rank, Attendee{std::move(stream), {}});
}

void MeetingServer::collect() {
  int complete = 0;
  for (auto& [rank, attendee] : attendees_) {
    attendee.stream.flush();
    if (auto message = attendee.stream.receive()) attendee.message = std::move(message);
    if (attendee.message) ++complete;
    // After the last round ranks hang up in good order. Those still here then have that round's reply ahead of this.
    if (attendee.stream.closed()) end_with({UNISONO_RANK_LOST, fmt::format("rank {} died during set-up", rank)});
  }
  if (failure_ || complete == 0 || complete < size_) return;
  std::vector<std::string> messages;
  messages.reserve(size_);
  for (auto& [rank, attendee] : attendees_) messages.push_back(*std::exchange(attendee.message, std::nullopt));
  reply(messages);
  round_ = {};
}

void MeetingServer::reply(const std::vector<std::string>& messages) {
  if (size_ > kMostRanksWithoutRelay && relays_.empty()) {
    std::vector<RelayOffer> offers(size_);
    std::ranges::transform(messages, offers.begin(),
                           [](const std::string& offer) { return Reader(offer).take<RelayOffer>(); });
    relays_ = arrange_relays(offers);
    for (auto& [rank, attendee] : attendees_) attendee.stream.send(pack_round({pack(relays_[rank])}));
    return;
  }
  const MessageStream::Framed round = MessageStream::frame(pack_round(messages));
  const MessageStream::Framed go_ahead = MessageStream::frame(pack_round({}));
  for (auto& [rank, attendee] : attendees_)
    attendee.stream.send(relays_.empty() || relays_[rank].parent < 0 ? round : go_ahead);
}

void MeetingServer::watch_time() {
  const bool expired = round_.elapsed() >= timeout_;
  if (failure_ || size_ == 0 || (!expired && (warned_ || round_.elapsed() < warning_delay(timeout_)))) return;
  std::vector<int> missing;
  for (int rank = 0; rank < size_; ++rank) {
    const auto found = attendees_.find(rank);
    if (found == attendees_.end() || !found->second.message) missing.push_back(rank);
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

void MeetingServer::end_with(const Error& error) {
  if (failure_) return;
  failure_ = MessageStream::frame(pack_failed_round(error));
  for (auto& [rank, attendee] : attendees_) attendee.stream.send(failure_);
}

}  // namespace unisono::impl
