#include "runtime/line.h"

namespace unisono::impl {
namespace {

bool is_sound(const Strand& strand) { return !strand.silence(); }

}  // namespace

// A socket replaces an earlier one from the same caller, who has given that up.
void Line::adopt(Bond& bond, Socket socket, StrandName name, bool is_dialed, bool is_senior) {
  has_connected_ = true;
  unanswered_since_.reset();
  bond.drop([&](const Strand& old) { return !is_sound(old) || (old.name() == name && old.is_dialed() == is_dialed); });
  bond.add(std::move(socket), name, is_dialed);
  // If both have dialed at once, data takes the socket of the one with the higher identity.
  const auto is_twin = [&](const Strand& strand) { return strand.name() == name; };
  if (purpose_ == Purpose::data && !is_senior && std::ranges::count_if(bond.strands(), is_twin) == 2)
    bond.drop([&](const Strand& strand) { return is_twin(strand) && strand.is_dialed(); });
}

bool Line::lacks(const Bond& bond, StrandName name) const {
  return std::ranges::none_of(bond.strands(), [&](const Strand& strand) {
    return strand.name() == name && is_sound(strand) && (strand.is_dialed() || !insists_);
  });
}

// Where no pair of listed interfaces is joined, some other address may be.
std::set<StrandName> Line::missing(const Bond& bond, const Ways& ways) const {
  std::set<StrandName> names;
  if (!ways.are_known()) return names;
  if (!ways.links.empty() && unreachable_for() >= 1s) names.insert({0, 0});
  for (size_t link = ways.links.empty() ? 0 : 1; link <= ways.links.size(); ++link) {
    const int copies = lacks(bond, {uint16_t(link), 0}) ? 1 : widening_.copies();
    for (int copy = 0; copy < copies; ++copy) {
      if (const StrandName name{uint16_t(link), uint16_t(copy)}; lacks(bond, name)) names.insert(name);
    }
  }
  return names;
}

void Line::dial(Bond& bond, Ways& ways, const Station& own, std::optional<Error>& obstacle) {
  const std::set<StrandName> names = missing(bond, ways);
  std::erase_if(attempts_,
                [&](const auto& entry) { return !names.contains(entry.first) && entry.second.may_be_dropped(); });
  for (const StrandName name : names) {
    std::optional<Ways::Way> way;
    if (name.link != 0) way = ways.links[name.link - 1];
    if (ways.links.empty() && ways.proven) way = {*ways.proven, std::nullopt};
    attempts_.try_emplace(name, way,
                          Greeting{purpose_, std::bit_cast<int32_t>(name), own.card.identity, ways.card.identity});
  }
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    const auto entry = next++;
    Socket socket;
    try {
      socket = entry->second.advance(ways, own);
    } catch (const Error& error) {
      if (!has_connected_ || bond.strands().empty()) obstacle = error;
    }
    if (!socket) continue;
    adopt(bond, std::move(socket), entry->first, true, own.card.identity >= ways.card.identity);
    attempts_.erase(entry);
  }
}

// The last socket is kept however silent it is, since it may come back, or bring the news of a death.
void Line::check(Bond& bond, const Ways& ways, const Station& own) {
  const bool is_senior = own.card.identity > ways.card.identity;
  bond.check();
  const bool has_sound_one = std::ranges::any_of(bond.strands(), is_sound);
  bond.drop(
      [&](const Strand& strand) { return (has_sound_one && !is_sound(strand)) || (is_senior && strand.is_retiring); });
  if (purpose_ == Purpose::control && ++checks_ % 2 == 0) bond.beat();
  const bool leaves_host = !ways.links.empty() || (ways.proven && !ways.proven->stays_on_host());
  const uint64_t moved = bond.totals().moved;
  is_busy_ = moved - std::exchange(moved_, moved) >= 64 * kKiB && leaves_host;
  if (purpose_ != Purpose::data || !is_senior || !leaves_host) return;
  widening_.sample(running_time(), bond.totals(), own.busy_lines);
  bond.retire([&](const Strand& strand) { return strand.name().copy >= widening_.copies(); });
}

// A proxy may take each connection only to hang up, so one must stand for a moment to count as an answer.
void Line::note_reach(const Bond& bond, bool is_excused) {
  if (std::ranges::none_of(attempts_, [](const auto& entry) { return entry.second.is_accepted(); })) {
    accepted_for_.reset();
  } else if (!accepted_for_) {
    accepted_for_.emplace();
  }
  if (is_excused || std::ranges::any_of(bond.strands(), is_sound) ||
      (accepted_for_ && accepted_for_->elapsed() >= 100ms))
    return unanswered_since_.reset();
  if (unanswered_since_) return;
  Seconds silence = bond.strands().empty() ? 0s : Seconds::max();
  for (const Strand& strand : bond.strands()) silence = std::min(silence, strand.silence().length());
  // The machine may have answered a redial since.
  unanswered_since_ = running_time() - std::min<Seconds>(silence, 500ms);
}

Seconds Line::unreachable_for() const {
  const Seconds length = unanswered_since_ && !accepted_for_ ? running_time() - *unanswered_since_ : 0s;
  return length >= 300ms ? length : 0s;
}

// An orderly end comes from the peer's exit, or from a proxy: only if the peer answers again was it the proxy.
Line::Verdict Line::judge(const Bond& bond, const Ways& ways) const {
  if (bond.is_forgotten()) return Verdict::absent;
  if (!bond.strands().empty()) return Verdict::none;
  if (!ways.are_known()) return bond.has_ended_in_order() ? Verdict::closed : Verdict::none;
  const bool is_refused = std::ranges::any_of(attempts_, [](const auto& entry) { return entry.second.is_refused(); });
  if (attempts_.empty() || !(is_refused || bond.has_ended_in_order()) ||
      !std::ranges::all_of(attempts_, [](const auto& entry) { return entry.second.is_in_vain(); }))
    return Verdict::none;
  return has_connected_ ? Verdict::closed : Verdict::absent;
}

void Line::tend(Bond& bond, Ways& ways, const Station& own, bool is_check, std::optional<Error>& obstacle) {
  if (is_check) check(bond, ways, own);
  std::optional<Error> own_obstacle;
  if (!bond.is_forgotten() && bond.problem().empty()) dial(bond, ways, own, own_obstacle);
  if (own_obstacle) obstacle = own_obstacle;
  note_reach(bond, own_obstacle.has_value());
  verdict_ = judge(bond, ways);
}

void Line::prepare(std::vector<pollfd>& interests, Seconds& timeout) const {
  for (const auto& [name, attempt] : attempts_) attempt.prepare(interests, timeout);
}

bool Line::may_be_dropped() const {
  return std::ranges::all_of(attempts_, [](const auto& entry) { return entry.second.may_be_dropped(); });
}

}  // namespace unisono::impl
