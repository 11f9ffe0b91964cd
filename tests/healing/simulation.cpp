// A process takes small steps, so that a fault can fall between any two. What it sees of another host is stale, and
// each reply of a set-up reaches each rank by itself.

#include "healing/simulation.h"

#include <deque>
#include <random>
#include <set>

#include "base/bytes.h"
#include "growth/lineage.h"
#include "membership/recovery.h"

namespace unisono::testing {
namespace {

using namespace impl;
using Stage = ShrinkState::Stage;
using Shown = std::shared_ptr<const ShrinkState>;

constexpr int kHosts = 5;
constexpr Seconds kGrace = 5s;
constexpr Seconds kTimeout = 2s;  // Of a call.
constexpr Seconds kLongestRecovery = 200s;

struct Process;

struct Group {
  struct Place {
    Process* process;
    int job_rank;
    Shown shown;
    uint64_t begun = 0;
    bool has_left = false;
    unsigned told_hosts = 0;  // Those that heard its goodbye.
  };

  [[nodiscard]] bool descends_from(const Group& other) const {
    const Group* ancestor = parent;
    while (ancestor != nullptr && ancestor != &other) ancestor = ancestor->parent;
    return ancestor != nullptr;
  }

  const Group* parent = nullptr;
  std::vector<Place> places;
  std::optional<uint64_t> origin;  // The history with which it began.
  struct Meeting* admission = nullptr;
  uint64_t admission_call = 0;
};

// Two rounds: the roll call and set-up, or in growing, set-up and the newcomers' confirmation.
struct Meeting {
  struct Seat {
    int given = 0;
    int answered = 0;
    bool has_hung_up = false;
  };

  Process* server;
  Group* successor;
  bool is_admission;
  std::vector<Seat> seats;
  std::vector<ShrinkState> states;
  int complete = 0;
  bool is_broken = false;
  int successes = 0;
};

enum class Phase { computing, recovering, meeting, waiting, ended };

class Simulation;

struct Process final : Recovery::Observer {
  struct Heard {
    Presence presence = Presence::alive;
    Shown state;
    std::optional<Seconds> asked;
  };

  Process(Simulation& world, int own_host) : simulation(world), host(own_host) {}
  Recovery::Sighting look_at(int other, bool asks) override;

  Simulation& simulation;
  int host;
  bool is_dead = false;
  Seconds stopped_until{};
  Seconds next_step{};
  Phase phase = Phase::waiting;
  Seconds since{};  // The phase began, or last moved.

  Group* group = nullptr;
  int rank = 0;
  int wish = -1;
  std::vector<uint64_t> history;  // What the calls of this group have made of its origin.

  std::unique_ptr<Recovery> recovery;
  Seconds recovery_start{};
  std::vector<Heard> heard;
  Meeting* meeting = nullptr;
  int seat = 0;
  int round = 0;
  uint64_t finished_by_all = 0;
};

class Simulation {
 public:
  explicit Simulation(const Schedule& schedule);
  Verdict run();
  Recovery::Sighting sighting(Process& observer, int rank, bool asks);

 private:
  int below(int limit) { return int(random_() % unsigned(limit)); }
  [[nodiscard]] bool runs(const Process& process) const { return !process.is_dead && now_ >= process.stopped_until; }
  [[nodiscard]] bool is_severed(const Process& a, const Process& b) const {
    return severed_.contains(std::minmax(a.host, b.host));
  }
  [[nodiscard]] bool connects(const Process& a, const Process& b) const {
    return a.host == b.host ||
           ((now_ >= cut_until_ || (cut_ >> a.host & 1) == (cut_ >> b.host & 1)) && !is_severed(a, b));
  }
  void complain(const std::string& text) {
    if (verdict_.violation.empty()) verdict_.violation = text;
  }

  void inject();
  void enter(Process& process, Phase phase);
  void publish(Process& process) const;
  void leave(Group& group, int rank);
  void hear_from(Process& observer, const Group::Place& place, Process::Heard& heard);

  void compute(Process& process);
  void finish_call(Process& process);
  void plan_admission(Group& group, uint64_t call);
  void begin_recovery(Process& process);
  void recover(Process& process);
  Meeting& open_meeting(Process& server, const Group& parent, std::vector<Group::Place> places, bool is_admission);
  void attend(Process& process, Meeting& meeting);
  void serve(Meeting& meeting);
  void meet(Process& process);
  void take_reply(Process& process);
  void note_live(const Group& group);
  void form(Process& process, uint64_t origin);
  void fail_meeting(Process& process);
  void step(Process& process);
  [[nodiscard]] bool is_at_rest() const;

  Schedule schedule_;
  std::mt19937 random_;
  Verdict verdict_;
  Shown unaware_ = std::make_shared<ShrinkState>();
  Seconds now_{};
  Seconds latest_news_{};
  std::deque<Process> processes_;
  std::deque<Group> groups_;
  std::deque<Meeting> meetings_;
  const Group* latest_live_ = nullptr;

  int faults_left_;
  Seconds next_fault_{};
  Seconds faults_over_{};
  unsigned cut_ = 0;  // The hosts on one side.
  Seconds cut_until_{};
  std::set<std::pair<int, int>> severed_;  // Hosts whose connections have closed for good, as when a relay exits.
};

Recovery::Sighting Process::look_at(int other, bool asks) { return simulation.sighting(*this, other, asks); }

Simulation::Simulation(const Schedule& schedule)
    : schedule_(schedule), random_(schedule.seed), faults_left_(1 + below(7)) {
  Group& first = groups_.emplace_back();
  latest_live_ = &first;
  const int hosts = 1 + below(kHosts);
  for (int rank = 0, size = 2 + below(6); rank < size; ++rank) {
    Process& process = processes_.emplace_back(*this, below(4) == 0 ? below(hosts) : rank % hosts);
    process.group = &first;
    process.rank = rank;
    process.history = {0};
    process.phase = Phase::computing;
    first.places.push_back({&process, rank, unaware_});
  }
  next_fault_ = 1ms * below(10);
}

void Simulation::inject() {
  --faults_left_;
  Process& victim = processes_[below(int(processes_.size()))];
  const Seconds length = below(3) == 0 ? 1ms * below(50) : 1ms * below(20000);
  const int kind = schedule_.only_kills ? below(3) : below(9);
  if (kind == 0) {
    processes_.emplace_back(*this, below(kHosts)).wish = below(8) - 1;
  } else if (kind <= 2) {
    victim.is_dead = true;
  } else if (kind == 3) {
    victim.stopped_until = now_ + length;
  } else if (kind <= 6) {
    cut_ = kind == 4 ? 1U << victim.host : unsigned(random_());
    cut_until_ = now_ + length;
  } else if (kind == 7) {
    if (victim.phase == Phase::meeting && runs(victim)) fail_meeting(victim);  // A reset, which only set-up notices.
  } else {
    for (int host = 0; host < kHosts; ++host) {
      if (host != victim.host) severed_.insert(std::minmax(host, victim.host));
    }
  }
  verdict_.faults_in_recovery +=
      int(std::ranges::any_of(processes_, [](const Process& each) { return each.recovery && !each.is_dead; }));
  faults_over_ = std::max(faults_over_, now_ + (kind >= 3 && kind <= 6 ? length : 0s));
  next_fault_ = now_ + (below(2) == 0 ? 0.1ms * below(200) : 1ms * below(12000));
  latest_news_ = now_;
  for (Process& process : processes_)
    process.next_step = std::min<Seconds>(process.next_step, now_ + 10us * below(100));
}

void Simulation::enter(Process& process, Phase phase) {
  process.phase = phase;
  process.since = latest_news_ = now_;
}

void Simulation::publish(Process& process) const {
  Shown& shown = process.group->places[process.rank].shown;
  const ShrinkState& state = process.recovery->state();
  if (bytes_of(*shown) == bytes_of(state)) return;
  auto copy = std::make_shared<ShrinkState>(state);
  if (schedule_.flaw == Flaw::attempts_are_forgotten) copy->evidence.attempt_count = 0;
  shown = std::move(copy);
}

void Simulation::leave(Group& group, int rank) {
  Group::Place& place = group.places[rank];
  place.has_left = true;
  for (const Group::Place& other : group.places) {
    if (connects(*place.process, *other.process) && below(8) != 0) place.told_hosts |= 1U << other.process->host;
  }
}

void Simulation::hear_from(Process& observer, const Group::Place& place, Process::Heard& heard) {
  const Process& other = *place.process;
  const bool is_reached = connects(observer, other);
  if ((place.told_hosts >> observer.host & 1) != 0) {
    heard = {Presence::left, place.shown};
  } else if (is_severed(observer, other) || (is_reached && other.is_dead)) {
    heard = {Presence::dead, nullptr};
  } else if (heard.asked && is_reached && runs(other)) {
    heard = place.has_left ? Process::Heard{Presence::left, nullptr} : Process::Heard{Presence::alive, place.shown};
  } else if (heard.asked && now_ - *heard.asked > 250ms) {
    heard.presence = is_reached ? Presence::stopped : Presence::unreachable;
  }
}

Recovery::Sighting Simulation::sighting(Process& observer, int rank, bool asks) {
  const Group::Place& place = observer.group->places[rank];
  const Process& other = *place.process;
  Process::Heard& heard = observer.heard[rank];
  if (other.host == observer.host) {
    heard = {runs(other) ? Presence::alive : Presence::stopped, place.shown};
    if (other.is_dead || place.has_left) heard.presence = place.has_left ? Presence::left : Presence::dead;
  } else if (heard.presence != Presence::left && heard.presence != Presence::dead) {
    if (below(3) != 0) hear_from(observer, place, heard);
    if (asks && !heard.asked) heard.asked = now_;
  }
  return {heard.presence, heard.state.get()};
}

Meeting& Simulation::open_meeting(Process& server, const Group& parent, std::vector<Group::Place> places,
                                  bool is_admission) {
  const size_t size = places.size();
  Group& successor = groups_.emplace_back(Group{&parent, std::move(places)});
  return meetings_.emplace_back(Meeting{&server, &successor, is_admission, std::vector<Meeting::Seat>(size),
                                        std::vector<ShrinkState>(is_admission ? 0 : size)});
}

void Simulation::plan_admission(Group& group, uint64_t call) {
  Process& server = *group.places.front().process;
  std::vector<Process*> waiting;
  std::vector<int> wishes;
  for (Process& process : processes_) {
    if (process.phase != Phase::waiting || !runs(process) || !connects(process, server)) continue;
    waiting.push_back(&process);
    wishes.push_back(process.wish);
  }
  if (waiting.empty()) return;
  std::vector<Group::Place> places;
  std::vector<int> job_ranks;
  for (const Group::Place& place : group.places) {
    places.push_back({place.process, place.job_rank, unaware_});
    job_ranks.push_back(place.job_rank);
  }
  for (size_t index = 0; const std::optional<int>& number : number_newcomers(job_ranks, wishes, kMostRanksToShrink))
    places.push_back({waiting[index++], number.value_or(-1), unaware_});
  std::ranges::sort(places, {}, &Group::Place::job_rank);
  group.admission = &open_meeting(server, group, std::move(places), true);
  group.admission_call = call;
  for (Process* newcomer : waiting) attend(*newcomer, *group.admission);
}

void Simulation::finish_call(Process& process) {
  Group& group = *process.group;
  process.history.push_back(scramble(process.history.back() + group.places.size()));
  process.since = now_;
  if (group.admission != nullptr && group.admission_call == process.history.size() - 1)
    attend(process, *group.admission);
}

void Simulation::compute(Process& process) {
  Group& group = *process.group;
  const uint64_t call = process.history.size();
  const auto has_begun = [&](const Group::Place& place) { return place.begun >= call; };
  if (std::ranges::none_of(group.places, has_begun) && call > group.admission_call) plan_admission(group, call);
  group.places[process.rank].begun = call;
  bool can_finish = true;
  bool has_failed = now_ - process.since > kTimeout;
  for (const Group::Place& place : group.places) {
    const bool is_reached = connects(process, *place.process);
    can_finish &= has_begun(place) && is_reached;
    has_failed |= is_severed(process, *place.process) ||
                  (is_reached && (place.process->is_dead || place.has_left || place.shown->stage == Stage::shrinking));
  }
  if (can_finish && (!has_failed || below(2) == 0)) return finish_call(process);
  if (has_failed) begin_recovery(process);
}

void Simulation::begin_recovery(Process& process) {
  const int size = int(process.group->places.size());
  std::vector<int> neighbours;
  for (int rank = 0; rank < size; ++rank) {
    const bool is_local = process.group->places[rank].process->host == process.host;
    if (rank != process.rank && (is_local || std::has_single_bit(unsigned(rank - process.rank + size) % size)))
      neighbours.push_back(rank);
  }
  const Quorum quorum = schedule_.flaw == Flaw::closures_are_trusted ? Quorum::closed : schedule_.quorum;
  process.recovery = std::make_unique<Recovery>(
      Recovery::Terms{process.rank, size, process.history.size() - 1, quorum, 2 * kGrace, kGrace, kGrace, neighbours},
      process);
  process.heard.assign(size, {});
  process.recovery_start = now_;
  enter(process, Phase::recovering);
  publish(process);
}

void Simulation::recover(Process& process) {
  Recovery& recovery = *process.recovery;
  const Recovery::Step step = recovery.advance(now_ - process.recovery_start);
  if (step == Recovery::Step::lead) {
    std::vector<Group::Place> places;
    for (size_t rank = 0; const Group::Place& place : process.group->places) {
      if (recovery.proposal().members[rank++]) places.push_back({place.process, place.job_rank, unaware_});
    }
    unisono_id id{};
    const size_t number = meetings_.size();
    std::memcpy(&id, &number, sizeof number);
    open_meeting(process, *process.group, std::move(places), false);
    recovery.announce(id);
  }
  const bool gives_up = step == Recovery::Step::no_majority || step == Recovery::Step::no_agreement;
  if (gives_up) recovery.finish(false);
  publish(process);
  if (gives_up) {
    leave(*process.group, process.rank);
    process.wish = process.group->places[process.rank].job_rank;
    process.recovery.reset();
    process.group = nullptr;
    enter(process, below(2) == 0 ? Phase::waiting : Phase::ended);
  } else if (step != Recovery::Step::wait) {
    attend(process, meetings_[Reader(bytes_of(recovery.proposal().id)).take<size_t>()]);
    process.meeting->states[process.seat] = *process.group->places[process.rank].shown;
  }
}

void Simulation::attend(Process& process, Meeting& meeting) {
  const std::vector<Group::Place>& places = meeting.successor->places;
  process.meeting = &meeting;
  process.seat = int(std::ranges::find(places, &process, &Group::Place::process) - places.begin());
  process.round = 0;
  enter(process, Phase::meeting);
}

void Simulation::serve(Meeting& meeting) {
  bool is_complete = true;
  for (size_t index = 0; Meeting::Seat& seat : meeting.seats) {
    const Process& guest = *meeting.successor->places[index++].process;
    if (!connects(guest, *meeting.server)) {
      is_complete &= seat.given > meeting.complete;
      continue;
    }
    if (below(2) == 0) seat.answered = meeting.complete;
    is_complete &= seat.given > meeting.complete;
    meeting.is_broken |= (seat.given > 0 || meeting.is_admission) && (guest.is_dead || seat.has_hung_up);
  }
  if (is_complete && !meeting.is_broken) ++meeting.complete;
}

// A group is live once all its members have it. A stopped one may get there after the rest have gone further.
void Simulation::note_live(const Group& group) {
  if (group.descends_from(*latest_live_)) {
    latest_live_ = &group;
  } else if (!latest_live_->descends_from(group) && (schedule_.quorum == Quorum::strict || schedule_.only_kills)) {
    complain("two live groups");
  }
}

void Simulation::form(Process& process, uint64_t origin) {
  Group& successor = *process.meeting->successor;
  if (successor.origin.value_or(origin) != origin) complain("disagreement on the last call");
  successor.origin = origin;
  if (process.group != nullptr) {
    if (process.recovery) process.recovery->finish(true);
    process.group->places[process.rank].shown = std::make_shared<ShrinkState>(
        process.recovery ? process.recovery->state() : ShrinkState{.stage = Stage::gone_on});
    leave(*process.group, process.rank);
  } else {
    ++verdict_.admissions;
  }
  if (++process.meeting->successes == std::ssize(successor.places)) note_live(successor);
  process.recovery.reset();
  process.group = &successor;
  process.rank = process.seat;
  process.history = {origin};
}

void Simulation::take_reply(Process& process) {
  Meeting& meeting = *process.meeting;
  const bool is_last = ++process.round == 2;
  process.since = now_;
  if (meeting.is_admission) {
    if (!is_last && process.group != nullptr) form(process, process.history.back());
    if (is_last && process.group == nullptr) form(process, meeting.successor->origin.value_or(0));
  } else if (is_last) {
    if (process.finished_by_all >= process.history.size()) complain("disagreement on the last call");
    form(process, process.history[std::min(process.finished_by_all, process.history.size() - 1)]);
  } else {
    const std::optional<uint64_t> finished = process.recovery->judge_roll_call(meeting.states);
    publish(process);
    if (!finished) return fail_meeting(process);
    process.finished_by_all =
        schedule_.flaw == Flaw::last_call_is_the_leaders ? meeting.states[0].calls_finished : *finished;
  }
  if (!is_last) return;
  for (size_t index = 0; &process == meeting.server && index < meeting.seats.size(); ++index) {
    if (connects(process, *meeting.successor->places[index].process)) meeting.seats[index].answered = meeting.complete;
  }
  enter(process, Phase::computing);
}

void Simulation::fail_meeting(Process& process) {
  Meeting& meeting = *process.meeting;
  meeting.seats[process.seat].has_hung_up = true;
  if (process.group == meeting.successor) return enter(process, Phase::computing);
  const bool has_set_up = meeting.is_admission && process.round == 1;
  if (!has_set_up)
    meeting.successor->places[process.seat].shown = std::make_shared<ShrinkState>(ShrinkState{.stage = Stage::gone_on});
  leave(*meeting.successor, process.seat);
  if (meeting.complete == (meeting.is_admission ? 1 : 2) && meeting.successes != 0) ++verdict_.split_set_ups;
  if (!process.recovery) return enter(process, process.group != nullptr ? Phase::computing : Phase::waiting);
  process.recovery->note_failed_set_up();
  publish(process);
  enter(process, Phase::recovering);
}

void Simulation::meet(Process& process) {
  Meeting& meeting = *process.meeting;
  Meeting::Seat& seat = meeting.seats[process.seat];
  const Process& server = *meeting.server;
  const bool is_reached = connects(process, server);
  if (is_reached && runs(server)) seat.given = process.round + 1;
  if (&server == &process) serve(meeting);
  if (seat.answered > process.round) return take_reply(process);
  const bool has_ended =
      server.is_dead || (meeting.is_broken && meeting.complete <= process.round) ||
      (seat.given > 0 && (server.phase != Phase::meeting || server.meeting != &meeting) && !meeting.is_admission);
  const bool is_hopeless =
      process.recovery && process.round == 0 && !process.recovery->expects_roll_call(now_ - process.recovery_start);
  if ((is_reached && has_ended) || is_hopeless || now_ - process.since > (meeting.is_admission ? kTimeout / 2 : kGrace))
    fail_meeting(process);
}

void Simulation::step(Process& process) {
  if (process.phase == Phase::computing) {
    compute(process);
  } else if (process.phase == Phase::recovering) {
    recover(process);
  } else if (process.phase == Phase::meeting) {
    meet(process);
    if (faults_left_ > 0 && process.round > 0 && below(12) == 0) inject();
  }
}

bool Simulation::is_at_rest() const {
  return std::ranges::all_of(processes_, [&](const Process& process) {
    return process.is_dead || process.phase == Phase::waiting || process.phase == Phase::ended ||
           (process.phase == Phase::computing && process.history.size() > 3 && process.since > faults_over_ + 1s &&
            process.since > latest_news_ + 100ms);
  });
}

Verdict Simulation::run() {
  while (verdict_.violation.empty() && (faults_left_ > 0 || !is_at_rest())) {
    Process& process = *std::ranges::min_element(processes_, {}, &Process::next_step);
    if (faults_left_ > 0 && next_fault_ <= process.next_step) {
      now_ = std::max(now_, next_fault_);
      inject();
      continue;
    }
    now_ = std::max(now_, process.next_step);
    if (faults_left_ == 0 && now_ > faults_over_ + kLongestRecovery) complain("a hang");
    const Seconds news = latest_news_;
    if (runs(process)) step(process);
    const Seconds pause = std::clamp<Seconds>((now_ - latest_news_) / 2, 500us, 400ms);
    process.next_step = process.is_dead ? now_ + 1h : now_ + pause * (0.2 + 0.01 * below(100));
    if (news == latest_news_) continue;
    for (Process& other : processes_)
      other.next_step = std::min<Seconds>(other.next_step, now_ + 20us * (1 + below(50)));
  }
  for (const Process& process : processes_) verdict_.goes_on |= !process.is_dead && process.phase == Phase::computing;
  for (const Group::Place& place : latest_live_->places) verdict_.has_survivors |= !place.process->is_dead;
  return verdict_;
}

}  // namespace

Verdict simulate(const Schedule& schedule) { return Simulation(schedule).run(); }

}  // namespace unisono::testing
