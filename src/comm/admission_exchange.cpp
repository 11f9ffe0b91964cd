#include "comm/admission_exchange.h"

namespace unisono::impl {
namespace {

struct Said {
  int32_t rank;
  int32_t length;  // Negative: that newcomer is lost.
};

std::string pack_said(int rank, const std::optional<std::string_view>& text) {
  return pack(Said{rank, text ? int32_t(text->size()) : -1}).append(text.value_or(""));
}

}  // namespace

AdmissionExchange::AdmissionExchange(const Communicator& members, Exchange& among_members, std::vector<Guest> guests,
                                     int rank, int size)
    : Exchange(rank, size), members_(members), among_members_(among_members), guests_(std::move(guests)) {}

std::optional<std::string> AdmissionExchange::hear(Applicant& applicant) const {
  const Patience patience(members_.settings());
  // Pings do not buy a newcomer time without end.
  for (const Stopwatch stopwatch; stopwatch.elapsed() < 2 * kTimeForNewcomer;
       patience.pause(applicant.stream.interest())) {
    members_.membership().failure.throw_if_set();
    applicant.stream.flush();
    while (const std::optional<std::string> note = applicant.stream.receive()) {
      applicant.since_heard = {};
      if (note->starts_with(char(LobbyNote::contribution))) return note->substr(1);
    }
    if (applicant.stream.is_exhausted() || applicant.since_heard.elapsed() >= longest_silence_) break;
  }
  return std::nullopt;
}

// The next round sends what does not fit the socket now. The last is short.
void AdmissionExchange::tell_guests(const std::string& round) {
  const MessageStream::Framed framed = MessageStream::frame(pack(LobbyNote::round).append(round));
  for (Guest& guest : guests_) guest.applicant.stream.send(framed);
}

std::vector<std::string> AdmissionExchange::trade(std::string_view mine) {
  std::string said = pack_said(rank(), mine);
  for (Guest& guest : guests_) {
    const std::optional<std::string> text = hear(guest.applicant);
    said += pack_said(guest.rank, text);
    if (!text) break;
  }
  longest_silence_ = kTimeForNewcomer;

  std::vector<std::string> messages(size());
  for (const std::string& all_said : among_members_.all_gather(said)) {
    for (Reader reader(all_said); !reader.rest().empty();) {
      const auto [speaker, length] = reader.take<Said>();
      if (length >= 0) {
        messages.at(speaker) = reader.take(size_t(length));
        continue;
      }
      const Error loss(UNISONO_RANK_LOST,
                       fmt::format("the newcomer that was to be rank {} has gone, or is silent", speaker));
      tell_guests(pack_failed_round(loss));
      throw Error(loss);
    }
  }
  tell_guests(pack_round(messages));
  return messages;
}

}  // namespace unisono::impl
