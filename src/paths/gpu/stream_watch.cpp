#include "paths/gpu/stream_watch.h"

namespace unisono::impl {
namespace {

// With the default number, CUDA gives every busy stream a queue of its own while there is one.
bool read_whether_queues_are_few() {
  constexpr int kDefaultQueues = 8;
  const char* const text = secure_getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  return text != nullptr && parse_number<int>(trim(text)).value_or(kDefaultQueues) < kDefaultQueues;
}

}  // namespace

StreamFlags& StreamWait::begin(StreamFlags& flags) const { return flags.in(slot.pages()).count_to(*begun, mark); }
StreamFlags& StreamWait::end(StreamFlags& flags) const { return flags.in(slot.pages()).count_to(*ended, mark); }

StreamWatch::StreamWatch(const GpuWiring& wiring)
    : wiring_(wiring), roster_(wiring.membership.roster), has_few_queues_(read_whether_queues_are_few()) {
  if (!wiring.has_flags()) return;
  wiring.own_flags().may_pass = FlagPage::RankFlags::kIsSound;
  if (wiring.membership.failure.is_set()) wiring.own_flags().may_pass = 0;
}

std::shared_ptr<StreamWait> StreamWatch::make_wait(std::shared_ptr<Workspace> workspace, const Call& call,
                                                   size_t more_bytes) {
  const auto wait = std::make_shared<StreamWait>(std::move(workspace), call);
  wait->slot = wait->workspace->slots.take(kCounterBytes + more_bytes);
  std::memset(wait->slot.data(), 0, kCounterBytes + more_bytes);
  wait->begun = reinterpret_cast<Counter*>(wait->slot.data());
  wait->ended = wait->begun + 1;
  wait->number = call.number;
  if (is_message(call.collective)) wait->messages = {{call.peer, call.collective == Collective::send}};
  return wait;
}

// In this order, since a failure lets a stream pass. What it has then passed is kept for first_number_after.
bool StreamWatch::can_forget(const StreamWait& wait) const {
  return wait.is_over() && !wiring_.membership.failure.is_set();
}

void StreamWatch::add(std::shared_ptr<StreamWait> wait) {
  Waits& waits = wait->messages.empty() ? collectives_ : messages_;
  const std::shared_lock no_freeing = WaitingStreams::hold_off_freeing();
  const std::scoped_lock lock(mutex_);
  while (!waits.empty() && can_forget(*waits.front())) waits.pop_front();
  waits.push_back(std::move(wait));
}

void StreamWatch::guard(Workspace& workspace, StreamFlags& flags, CUstream stream) const {
  if (!stops_streams() || !wiring_.has_flags()) return;
  flags.in(workspace.flag_pages()).wait_for_nonzero(wiring_.own_flags().may_pass);
  if (!guards_have_traps()) return;
  flags.enqueue(stream);
  workspace.kernels().trap_if(workspace.flag_pages().on_device(wiring_.own_flags().must_trap), stream);
}

bool StreamWatch::has_open_waits() const {
  const auto is_open = [](const auto& wait) { return !wait->is_over() && wait->workspace->context.alive(); };
  return std::ranges::any_of(collectives_, is_open) || std::ranges::any_of(messages_, is_open);
}

bool StreamWatch::has_waits() {
  const std::scoped_lock lock(mutex_);
  return has_open_waits();
}

bool StreamWatch::has_collectives() {
  const std::scoped_lock lock(mutex_);
  return !collectives_.empty() && !collectives_.back()->is_over();
}

std::optional<uint64_t> StreamWatch::first_number_after(uint64_t mark) {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<StreamWait>& wait : collectives_) {
    if (wait->mark > mark && wait->number != 0) return wait->number;
  }
  return std::nullopt;
}

void StreamWatch::open_gates() {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<StreamWait>& wait : messages_) std::ranges::for_each(wait->gates, &Counter::release);
}

std::string StreamWatch::name_token(uint32_t token) const {
  return token == kMessageToken ? "a message on " + roster_.quoted_name : roster_.name_call(token);
}

std::string StreamWatch::name(const StreamWait& wait) const {
  if (wait.messages.size() > 1) return fmt::format("{} messages on {}", wait.messages.size(), roster_.quoted_name);
  if (wait.messages.size() == 1)
    return fmt::format("{} on {}", describe(wait.signature, wait.messages.front().first), roster_.quoted_name);
  if (wait.number == 0) return fmt::format("{} on {}", describe(wait.signature), roster_.quoted_name);
  return fmt::format("{}: {}", roster_.name_call(wait.number), describe(wait.signature));
}

// A rank that is no delegate never counts, and its delegate stands for it.
std::vector<int> StreamWatch::late_ranks(uint64_t mark) const {
  std::vector<int> late;
  if (!wiring_.has_flags()) return late;
  std::set<uint64_t> processes;
  for (const int rank : roster_.local_ranks) {
    const uint64_t arrived = wiring_.flags_of(rank).arrived.value();
    const bool counts = processes.insert(roster_.member(rank).process).second || arrived != 0;
    if (counts && arrived < mark) late.push_back(rank);
  }
  return late;
}

std::string StreamWatch::survey(const StreamWait& wait) const {
  std::vector<std::string> states(roster_.size());
  for (const auto& [peer, sends] : wait.messages) {
    const char* const other = wait.signature.collective == Collective::window_wait ? "signal" : "send";
    states[peer] = fmt::format("may have a stream that has not reached its {}{}", sends ? "receive" : other,
                               roster_.whereabouts(peer));
  }
  if (!wait.messages.empty()) return tabulate_by_rank(states);
  const std::vector<int> late = late_ranks(wait.mark);
  for (const int rank : late)
    states[rank] = "has made the call, but its stream has not reached it" + roster_.whereabouts(rank);
  if (!late.empty() || roster_.on_one_host()) return tabulate_by_rank(states);
  return "\nAll ranks have made the call. A rank on another host whose stream is late says so in its log.";
}

// Another rank may have released the stream by now.
std::string StreamWatch::describe_position(uint64_t finished) {
  const std::scoped_lock lock(mutex_);
  for (const Waits* waits : {&collectives_, &messages_}) {
    for (const std::shared_ptr<StreamWait>& wait : *waits) {
      if (wait->is_over() && wait->mark <= finished && waits == &collectives_) continue;
      return (wait->begun->value() < wait->mark ? "had not reached " : "was in ") + name(*wait);
    }
  }
  const uint32_t token = wiring_.has_flags() ? wiring_.own_flags().waiting & kMessageToken : 0;
  return token != 0 ? "was replaying " + name_token(token) : "";
}

// Until the ranks have all made a collective, its host half keeps the time, and knows more.
void StreamWatch::examine(StreamWait& wait) const {
  if (wait.begun->value() < wait.mark || wait.is_over() || (wait.messages.empty() && wait.number == 0)) return;
  if (!wait.stalled) wait.stalled.emplace();
  const Seconds stalled = wait.stalled->elapsed();
  const bool is_too_long = stalled >= wait.timeout + (wait.messages.empty() ? 0ms : 200ms);
  if (!is_too_long && (stalled < warning_delay(wait.timeout) || std::exchange(wait.has_warned, true))) return;
  const std::string text = fmt::format("the stream of rank {} has waited {:.3g} s in {}{}", roster_.rank,
                                       stalled.count(), name(wait), survey(wait));
  if (is_too_long) throw Error(UNISONO_TIMED_OUT, text + "\nIf the job is only slow, raise UNISONO_TIMEOUT.");
  wiring_.log.warn("{}", text);
}

// The mark in the top bit lasts until the stream next writes the word.
void StreamWatch::examine_replay() {
  constexpr uint32_t kSeen = 1U << 31;
  std::atomic<uint32_t>& waiting = wiring_.own_flags().waiting;
  uint32_t token = waiting;
  if (token < kSeen) {
    if (token != 0) waiting.compare_exchange_strong(token, token | kSeen);
    since_replay_moved_ = {};
    return;
  }
  if (since_replay_moved_.elapsed() < wiring_.settings.timeout) return;
  std::vector<std::string> states(roster_.size());
  for (const int rank : roster_.local_ranks) {
    if (wiring_.flags_of(rank).waiting == 0) states[rank] = "has a stream that is not in the call";
  }
  fail(UNISONO_TIMED_OUT, "the stream of rank {} has waited {:.3g} s in {}{}\nEvery rank must replay the same graphs.",
       roster_.rank, since_replay_moved_.elapsed().count(), name_token(token & ~kSeen), tabulate_by_rank(states));
}

void StreamWatch::examine() {
  if (has_graphs_ && wiring_.has_flags()) examine_replay();
  const std::scoped_lock lock(mutex_);
  for (Waits* waits : {&collectives_, &messages_})
    std::erase_if(*waits, [&](const std::shared_ptr<StreamWait>& wait) { return can_forget(*wait); });
  if (!collectives_.empty()) examine(*collectives_.front());
  for (const std::shared_ptr<StreamWait>& wait : messages_) examine(*wait);
}

}  // namespace unisono::impl
