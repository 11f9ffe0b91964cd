#include "comm/composite_call.h"

namespace unisono::impl {
namespace {

// Queues may mention a step's whole after the call has returned, so these are never freed.
const Call& call_named(Collective name) {
  static const auto& calls = *[] {
    auto* const all = new std::vector<Call>;
    for (size_t index = 0; index < kCollectives.size(); ++index)
      all->emplace_back(Arguments{.collective = Collective(index)}).signature.collective = Collective(index);
    return all;
  }();
  return calls[size_t(name)];
}

}  // namespace

CompositeCall::CompositeCall(Communicator& communicator, Collective name, Seconds timeout)
    : communicator_(communicator), whole_(call_named(name)), timeout_(timeout) {}

Call CompositeCall::step(const Arguments& arguments) const {
  Call call(arguments);
  call.memory = UNISONO_MEMORY_HOST;
  call.timeout = timeout_;
  call.whole = &whole_;
  return call;
}

Call CompositeCall::as_wait() const { return step({.collective = Collective::receive}); }

void CompositeCall::run(const Arguments& collective) const {
  Call call = step(collective);
  communicator_.run(call);
}

std::vector<std::string> CompositeCall::all_gather(const std::function<std::string()>& describe) const {
  std::string own;
  try {
    own = pack(false) + describe();
  } catch (...) {
    own = pack(true) + pack_error(current_error());
  }
  const size_t length = own.size();
  std::vector<size_t> lengths(communicator_.size());
  run({.collective = Collective::all_gather,
       .in = reinterpret_cast<const std::byte*>(&length),
       .out = reinterpret_cast<std::byte*>(lengths.data()),
       .count = sizeof length});
  std::string all(std::accumulate(lengths.begin(), lengths.end(), size_t{0}), '\0');
  run({.collective = Collective::all_gatherv,
       .in = reinterpret_cast<const std::byte*>(own.data()),
       .out = reinterpret_cast<std::byte*>(all.data()),
       .count = length,
       .out_blocks = {lengths.data()}});

  std::vector<std::string> descriptions;
  descriptions.reserve(lengths.size());
  for (Reader reader(all); const size_t next : lengths) {
    Reader one(reader.take(next));
    if (one.take<uint8_t>() != 0) {
      const Error error = unpack_error(one);
      fail(error.status(), "on rank {}, {}", descriptions.size(), error.what());
    }
    descriptions.emplace_back(one.rest());
  }
  return descriptions;
}

// A stream that is stuck in another call has a timeout of its own, and that error says more.
void CompositeCall::wait_for(const char* what, const std::function<bool()>& is_there) const {
  constexpr Seconds kGrace = 1s;
  const Stopwatch stopwatch;
  try {
    drive_until_done(Scheduler::Attendance(communicator_.scheduler().lock()), [&](std::optional<Seconds> /*stalled*/) {
      const bool is_over = is_there();
      communicator_.membership().failure.throw_if_set();
      if (!is_over && stopwatch.elapsed() - kGrace > timeout_)
        fail(UNISONO_TIMED_OUT, "it has waited {:.3g} s for {}", stopwatch.elapsed().count(), what);
      return progress_of(is_over, false);
    });
  } catch (...) {
    give_up();
    communicator_.check();
  }
}

void CompositeCall::give_up() const {
  const Error error = current_error();
  const Roster& roster = communicator_.roster();
  communicator_.membership().failure.report(
      {error.status(), fmt::format("{} failed in {}() on {}\n{}", roster.describe(roster.rank),
                                   info(whole_.collective).name, roster.quoted_name, error.what())});
}

void CompositeCall::add_send(Request& request, int peer, int tag, std::span<const std::byte> data) const {
  Call call = step({.collective = Collective::send, .in = data.data(), .count = data.size(), .peer = peer, .tag = tag});
  communicator_.defer(call, request);
}

void CompositeCall::add_receive(Request& request, int peer, int tag, std::span<std::byte> room) const {
  Call call =
      step({.collective = Collective::receive, .out = room.data(), .count = room.size(), .peer = peer, .tag = tag});
  communicator_.defer(call, request);
}

}  // namespace unisono::impl
