#include "growth/lobby.h"

#include "bootstrap/protocol.h"

namespace unisono::impl {
namespace {

constexpr Seconds kTimeBetweenTriesToListen = 100ms;
constexpr Seconds kSilenceToForget = 30s;

}  // namespace

Lobby::Lobby(Entrance entrance, std::string shared_settings)
    : entrance_(std::move(entrance)), shared_settings_(std::move(shared_settings)) {
  if (entrance_.is_local() || entrance_.own_addresses.front().port() != 0) return;
  listener_.emplace(entrance_.own_addresses, entrance_.secret, 0, entrance_.rules);
  entrance_.invitation.doorway.contact.port = listener_->address().port();
}

Invitation Lobby::invitation() const {
  const std::scoped_lock lock(mutex_);
  return entrance_.invitation;
}

// One address of each other host, and then all of this one's, for as long as an id has room.
void Lobby::name_hosts(const Roster& roster, const Settings& settings) {
  if (entrance_.is_local()) return;
  const Address& own_address = entrance_.own_addresses.front();
  std::vector<Interface> hosts;
  if (!own_address.stays_on_host()) {
    const std::vector<Interface> own = list_interfaces(settings.interfaces);
    for (int rank = 0; rank < roster.size(); ++rank) {
      const Member& other = roster.member(rank);
      if (roster.host_of[rank] == rank && !other.shares_network_with(roster.member(roster.rank)))
        hosts.push_back({.address = ip_of(other.peer->ways.card.contact.addresses(own).front().get())});
    }
    hosts.insert(hosts.end(), own.begin(), own.end());
  }
  const IpAddress listened_at = ip_of(own_address.get());
  if (hosts.empty()) hosts.push_back({.address = own_address.stays_on_host() ? listened_at : kLoopback});
  const std::scoped_lock lock(mutex_);
  Contact& contact = entrance_.invitation.doorway.contact;
  contact = Contact(hosts, contact.port, sizeof(unisono_id) - (sizeof(Invitation) - Contact::kRoom));
}

void Lobby::listen() {
  if (listener_ || (since_listening_failed_ && since_listening_failed_->elapsed() < kTimeBetweenTriesToListen)) return;
  try {
    listener_.emplace(entrance_.own_addresses, entrance_.secret, 0, entrance_.rules);
  } catch (const Error&) {
    since_listening_failed_.emplace();  // Another member of this host has the address.
  }
}

// Differing settings are refused here, so that such a newcomer never costs the members a pause.
void Lobby::hear(Applicant& applicant) const {
  constexpr int kMostNotesAtOnce = 64;
  bool has_spoken = false;
  for (int count = 0; count < kMostNotesAtOnce; ++count) {
    const std::optional<std::string> note = applicant.stream.receive();
    if (!note) break;
    has_spoken = true;
    applicant.since_heard = {};
    Reader reader(*note);
    if (note->size() <= sizeof(int32_t) || reader.take<LobbyNote>() != LobbyNote::application) continue;
    const auto wish = reader.take<int32_t>();
    if (reader.rest() == shared_settings_) {
      applicant.wish = wish;
      continue;
    }
    const std::string text =
        fmt::format("settings differ from those of the running job\n  job:      {}\n  newcomer: {}", shared_settings_,
                    reader.rest());
    applicant.stream.send(pack(LobbyNote::refusal).append(pack_error({UNISONO_INVALID_SETTING, text})));
  }
  if (applicant.stream.flush() && has_spoken && applicant.wish)
    applicant.stream.send(pack(LobbyNote::welcome, entrance_.invitation));
}

void Lobby::serve() {
  const std::scoped_lock lock(mutex_);
  listen();
  if (!listener_) return;
  for (Admitted& caller : listener_->admit()) {
    if (applicants_.size() >= kMostApplicants) break;
    Applicant& applicant = applicants_.emplace_back(
        Applicant{MessageStream(std::move(caller.socket), Exchange::kLongestMessage + kCacheLine)});
    if (caller.greeting.purpose != Purpose::bootstrap) continue;
    const Error refusal(UNISONO_INVALID_SETTING,
                        "a job is running at this address already. To join it as a newcomer, set UNISONO_JOIN=1.");
    applicant.stream.send(pack(Downward::round).append(pack_failed_round(refusal)));
  }
  for (Applicant& applicant : applicants_) hear(applicant);
  std::erase_if(applicants_, [](const Applicant& applicant) {
    return applicant.stream.closed() || applicant.since_heard.elapsed() >= kSilenceToForget;
  });
}

int Lobby::count_waiting() {
  const std::scoped_lock lock(mutex_);
  return int(std::ranges::count_if(applicants_, &Applicant::is_waiting));
}

std::vector<Applicant> Lobby::take_waiting() {
  const std::scoped_lock lock(mutex_);
  std::vector<Applicant> waiting;
  for (Applicant& applicant : std::exchange(applicants_, {})) {
    hear(applicant);
    (applicant.is_waiting() ? waiting : applicants_).push_back(std::move(applicant));
  }
  return waiting;
}

void Lobby::put_back(Applicant applicant) {
  const std::scoped_lock lock(mutex_);
  applicants_.push_back(std::move(applicant));
}

}  // namespace unisono::impl
