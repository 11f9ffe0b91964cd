#include "comm/communicator.h"

#include "comm/arguments.h"
#include "growth/lobby.h"
#include "reduce/reduce.h"

namespace unisono::impl {
namespace {

Topology topology_of(const Roster& roster) {
  std::vector<Topology::Place> places(roster.size());
  for (int rank = 0; rank < roster.size(); ++rank)
    places[rank] = {roster.host_of[rank], roster.member(rank).cpus.numa_node, roster.member(rank).cpus.cache};
  double slowest_link = 0;
  Machine network;
  for (const std::shared_ptr<const Member>& member : roster.members) {
    if (member->link_rate > 0 && (slowest_link == 0 || member->link_rate < slowest_link))
      slowest_link = member->link_rate;
    network.latency = std::max(network.latency, member->round_trip / 2);
  }
  if (slowest_link > 0) network.link_rate = slowest_link;
  return {places, {roster.in_one_process(), roster.in_one_network()}, network};
}

Settings without_unprotected_paths(Settings settings, const Roster& roster) {
  if (!settings.encrypt || roster.in_one_network() || !settings.allows(TransportKind::nccl)) return settings;
  if (roster.rank == 0) Log(settings.log, 0).info("NCCL is not used between hosts, since it cannot be encrypted");
  settings.transports.reset(size_t(TransportKind::nccl));
  return settings;
}

const char* name_of_transport(const Membership& membership) {
  if (membership.supplied) return "the caller's transport";
  return membership.transport == NetworkTransport::ucx ? "UCX" : "TCP";
}

bool can_be_shorter(const Call& call, const Topology& topology) {
  if (call.collective != Collective::broadcast) return info(call.collective).lengths == Lengths::pairwise;
  return topology.is_one_host() && call.block_bytes() <= kLongestShortBroadcast;
}

// After this, every rank is watched, and takes what is sent to it. The ranks compare notes between tries, since the one
// that knows why another cannot connect may itself be done.
void connect(const Membership& membership, Exchange& exchange, const Patience& patience) {
  RemoteRanks* const remote = membership.remote.get();
  const Stopwatch stopwatch;
  for (bool is_first_try = true;; is_first_try = false) {
    const bool is_connected = remote == nullptr || remote->connect(patience, stopwatch, is_first_try);
    if (std::ranges::all_of(exchange.all_gather(is_connected ? "" : "not yet"), &std::string::empty)) break;
  }
  if (remote == nullptr || membership.transport != NetworkTransport::ucx) return;
  remote->connect_ucx(patience);
  exchange.all_gather({});
}

}  // namespace

std::string shared_settings(const Settings& settings) {
  const Tuning tuning(settings.tune);
  return describe_shared_settings(settings) + (tuning.empty() ? "" : ' ' + tuning.describe());
}

// Where the parts of a host's shared memory begin. A page takes up memory only once it is used.
struct Communicator::Layout {
  static constexpr size_t kPage = 4 * kKiB;

  explicit Layout(int local_ranks)
      : membership(FlagPage::bytes_for(local_ranks)),
        broadcasts(membership + round_up(Membership::bytes_for(local_ranks), kPage)),
        lockstep(broadcasts + round_up(ShortBroadcasts::bytes_for(local_ranks), kPage)),
        rings(lockstep + round_up(Lockstep::bytes_for(local_ranks), kPage)),
        boards(rings + round_up(Rings::bytes_for(local_ranks), kPage)),
        end(boards + LockstepBoards::bytes_for(local_ranks)) {}

  static size_t bytes_for(int local_ranks) { return Layout(local_ranks).end; }

  size_t flag_page = 0;  // First, since it is mapped a second time and so must begin a page of any size.
  size_t membership;
  size_t broadcasts;
  size_t lockstep;
  size_t rings;
  size_t boards;
  size_t end;
};

std::unique_ptr<Communicator> Communicator::set_up(Exchange& exchange, const Settings& settings, std::string_view name,
                                                   const Patience& patience,
                                                   const std::function<Assembly()>& assemble) {
  std::unique_ptr<Communicator> communicator;
  try {
    Assembly assembly = assemble();
    assembly.roster.quoted_name = quote(name);
    assembly.roster.quorum = settings.quorum;
    const Layout layout(assembly.roster.local_size());
    communicator.reset(new Communicator(std::move(assembly), layout, settings, name));
    connect(communicator->membership_, exchange, patience);
  } catch (...) {
    if (communicator) {
      // Some ranks may have finished set-up. If they shrink, they must count this one, which may go on with others.
      communicator->membership_.local.publish(ShrinkState{.stage = ShrinkState::Stage::gone_on});
      communicator->membership_.failure.report(current_error());
    }
    exchange.withdraw(current_error());
    throw;
  }
  if (communicator->rank() == 0) communicator->greet();
  return communicator;
}

std::unique_ptr<Communicator> Communicator::create(Exchange& exchange, const Settings& settings, std::string_view name,
                                                   const Patience& patience) {
  return set_up(exchange, settings, name, patience, [&] {
    if (settings.error) throw Error(*settings.error);
    const std::string shared = shared_settings(settings);
    std::shared_ptr<Context> context = Context::of_this_thread();
    require_agreement(exchange, shared);
    return assemble(std::move(context), exchange, settings, Layout::bytes_for);
  });
}

std::unique_ptr<Communicator> Communicator::create_from(const Communicator& parent, std::span<const int> ranks,
                                                        Exchange& exchange, const Settings& settings,
                                                        std::string_view name) {
  return set_up(exchange, settings, name, Patience(settings),
                [&] { return assemble_from(parent.membership_, ranks, exchange, Layout::bytes_for); });
}

Communicator::Communicator(Assembly assembly, const Layout& layout, Settings settings, std::string_view name)
    : allowed_transports_(settings.transports),
      settings_(without_unprotected_paths(std::move(settings), assembly.roster)),
      name_(name),
      membership_(std::move(assembly), layout.membership, settings_),
      log_(settings_.log, rank()),
      topology_(topology_of(roster())),
      policy_(settings_),
      tracer_(settings_.trace.empty() ? nullptr : std::make_unique<Tracer>(settings_.trace, membership_, log_)),
      scheduler_(
          membership_,
          Rings(membership_.memory->base() + layout.rings, roster().local_size(), roster().local_rank,
                membership_.doorbells),
          log_, settings_.kernel_copy, [this](Rendezvous& rendezvous) { return gpu_.carry(rendezvous); }, gpu_,
          tracer_.get()),
      wiring_{membership_,           settings_, topology_, policy_, scheduler_.collective_links(), counters_,
              scheduler_.remainder()},
      lockstep_(membership_.memory->base() + layout.lockstep, wiring_),
      host_(lockstep_, membership_.memory->base() + layout.broadcasts, membership_.memory->base() + layout.boards,
            wiring_),
      gpu_joining_(scheduler_,
                   [this](void* context, HostGather gather) { return gpu_.join(context, std::move(gather)); }),
      gpu_(host_, wiring_,
           {membership_, settings_, log_, lockstep_,
            *reinterpret_cast<FlagPage*>(membership_.memory->base() + layout.flag_page), counters_,
            scheduler_.message_counters(), gpu_joining_},
           [this] { membership_.context->monitor.start_ticks(*this); }) {
  Monitor& monitor = membership_.context->monitor;
  monitor.attach(roster().endpoints[rank()], *this);
  if (tracer_) monitor.start_ticks(*this);
}

// The goodbye goes out while questions are still answered, so nobody hears that the endpoint is gone before that.
Communicator::~Communicator() {
  gpu_joining_.stop();
  scheduler_.close();
  membership_.leave();
  membership_.context->monitor.detach(roster().endpoints[rank()]);
}

void Communicator::inspect() {
  membership_.inspect();
  scheduler_.look_again();
}

void Communicator::hear(const NoteHeader& header, std::string_view text) {
  if (membership_.remote && membership_.remote->hear(header, text)) membership_.ring();
}

void Communicator::tick() {
  if (tracer_) tracer_->flush();
  if (const std::scoped_lock lock(lineage_mutex_); lineage_.lobby) lineage_.lobby->serve();
  Gpu* const gpu = gpu_.gpu();
  if (gpu == nullptr) return;
  if (!membership_.failure.is_set()) gpu->inspect(true);
  if (const std::function<void()>* const watch = window_watch_) (*watch)();
  if (membership_.is_failure_known) gpu->acknowledge_failure();
  if (membership_.failure.is_set()) gpu->release();
}

WindowStreams& Communicator::serve_window(void* context, std::span<std::byte> board,
                                          const std::function<void()>& watch) {
  window_watch_ = &watch;
  gpu_.make_gpu_once();
  return gpu_.gpu()->serve_window(context, board);
}

void Communicator::check(bool watching) const {
  membership_.throw_if_inherited();
  if (gpu_.gpu() != nullptr && !membership_.failure.is_set()) gpu_.gpu()->inspect(false);
  if (!membership_.failure.is_set()) return;
  if (!watching) gpu_.acknowledge_failure();
  throw membership_.failure.error();
}

uint64_t Communicator::calls_with_results() const {
  Gpu* const gpu = gpu_.gpu();
  if (gpu == nullptr || !membership_.failure.is_set()) return finished_calls();
  while (!gpu->release()) std::this_thread::sleep_for(1ms);
  return std::min(finished_calls(), gpu->first_undone_call().value_or(UINT64_MAX) - 1);
}

uint64_t Communicator::counter(unisono_counter which) {
  return (which == UNISONO_CALLS ? finished_calls() : counters_.read(which)) +
         scheduler_.message_counters().read(which);
}

void Communicator::greet() const {
  if (const Machine& network = topology_.host_plans().machine(); network.is_far())
    log_.info("the hosts of {} are up to {:.0f} ms apart", roster().quoted_name, network.latency / 1ms);
  for (const std::string& unknown : settings_.unknown_names) {
    log_.warn("{} is not a setting; `unisono info` lists them", quote(unknown));
  }
  std::string where = topology_.is_one_process() ? "in one process" : "in shared memory";
  if (!topology_.is_one_host()) {
    where = fmt::format("on {} hosts joined by {}", topology_.hosts().count(), name_of_transport(membership_));
  }
  if (topology_.caches().count() > topology_.hosts().count()) {
    where +=
        fmt::format(" ({} NUMA nodes, {} shared caches)", topology_.numa_nodes().count(), topology_.caches().count());
  }
  log_.info("{} has {} ranks {}, and uses {} kernels{}", roster().quoted_name, size(), where, instruction_set(),
            roster().crowded ? "; ranks outnumber cores, so they do not spin" : "");
}

void Communicator::abort(std::string_view reason) const {
  membership_.throw_if_inherited();
  membership_.abort(reason);
  gpu_.acknowledge_failure();
}

void Communicator::continue_lineage(Lineage lineage) {
  if (!lineage.lobby) return;
  lineage.lobby->name_hosts(roster(), settings_);
  {
    const std::scoped_lock lock(lineage_mutex_);
    lineage_ = std::move(lineage);
  }
  membership_.context->monitor.start_ticks(*this);
}

void Communicator::end_lineage() {
  const std::scoped_lock lock(lineage_mutex_);
  lineage_.lobby.reset();
}

unisono_id Communicator::id_for_newcomers() const {
  membership_.throw_if_inherited();
  const std::scoped_lock lock(lineage_mutex_);
  if (!lineage_.lobby)
    fail(UNISONO_INVALID_ARGUMENT, "{} is not joinable, or has shrunk or grown", roster().quoted_name);
  return Reader(bytes_of(lineage_.lobby->invitation())).take<unisono_id>();
}

void Communicator::require_no_successor() const {
  membership_.throw_if_inherited();
  if (size() > kMostRanksToShrink) fail(UNISONO_UNSUPPORTED, "at most {} ranks can shrink or grow", kMostRanksToShrink);
  if (membership_.local.own().has_shrink_state)
    fail(UNISONO_INVALID_ARGUMENT,
         "a communicator can shrink only once, or else grow once. Use the one that took its place.");
}

void Communicator::end_for_shrinking() {
  abort("to shrink it");
  gpu_joining_.stop();
  scheduler_.finish_host_halves();
  scheduler_.drain(settings_.timeout);
}

Settings Communicator::settings_for_offspring(Seconds timeout) const {
  Settings settings = settings_;
  settings.transports = allowed_transports_;
  settings.timeout = timeout;
  settings.unknown_names.clear();
  return settings;
}

// Messages have no path. The route of a call that may be for a GPU is known only once the ranks have told each other.
[[gnu::always_inline]] inline Path* Communicator::prepare(Call& call, Route& chosen) {
  membership_.throw_if_unusable();
  admit(call, rank(), topology_.size());
  if (settings_.accepts_shorter && can_be_shorter(call, topology_)) call.signature.accept_shorter();
  const bool for_gpu = wants_gpu(call);
  if (for_gpu) gpu_.admit(call);
  if (is_message(call.collective)) return nullptr;
  call.may_meet_gpu = settings_.mixed_placement && gpu_.must_ask(call);
  if (for_gpu || call.may_meet_gpu) return &gpu_;
  if (latest_.path == nullptr || latest_.signature != call.signature) {
    const Route found = route(call.signature, topology_, policy_);
    latest_ = {call.signature, found, &host_.path_for(found)};
  }
  chosen = latest_.route;
  return latest_.path;
}

// Nobody else can tell the other hosts of a failure.
[[gnu::noinline]] void Communicator::run_over_supplied_transport(Call& call) {
  if (is_message(call.collective) || call.stream != nullptr) membership_.throw_if_supplied();
  const Scheduler::Stay stay(scheduler_);
  try {
    Route chosen;
    Path* const path = prepare(call, chosen);
    scheduler_.run_now(call, *path, chosen);
  } catch (...) {
    if (!membership_.is_inherited()) membership_.supplied->attend();
    gpu_.acknowledge_failure();
    throw;
  }
}

[[gnu::noinline]] void Communicator::stage_ahead(Call& call, Path* path, const Route& chosen) {
  gpu_.stage_ahead(call, [&] {
    call.may_go_ahead = false;
    staged_ahead_ = std::make_shared<Request>();
    staged_ahead_->add(scheduler_, call, path, chosen);
    staged_ahead_->count_as_awaited();
    staged_ahead_->start();
  });
}

void Communicator::run(Call& call) {
  if (membership_.supplied) return run_over_supplied_transport(call);
  Route chosen;
  Path* path = nullptr;
  std::shared_ptr<Request> request;
  std::optional<Scheduler::Stay> stay;
  try {
    path = prepare(call, chosen);
    const bool is_next = path != nullptr && !scheduler_.has_queued_collectives();
    if (path == &gpu_ && (is_next || scheduler_.last_queued_is(staged_ahead_.get())) && gpu_.can_stage_ahead(call)) {
      stay.emplace(scheduler_);
      return stage_ahead(call, path, chosen);
    }
    if (!is_next || (call.may_go_ahead && gpu_.needs_launch(call))) {
      if (path == nullptr && call.placement == Placement::host && scheduler_.pass_directly(call)) return;
      request = std::make_shared<Request>();
      add(call, path, chosen, *request);
    }
  } catch (...) {
    gpu_.acknowledge_failure();
    throw;
  }
  // Nothing may follow a wait, not even a handler: another thread may have ended it by destroying this communicator.
  request ? request->start_and_wait() : scheduler_.run_now(call, *path, chosen);
}

// What is wrong with the communicator is left to the usual way.
bool Communicator::send_at_once(Call& call) {
  if (membership_.supplied || membership_.is_inherited() || membership_.failure.is_set()) return false;
  admit(call, rank(), topology_.size());
  return !wants_gpu(call) && scheduler_.pass_directly(call);
}

void Communicator::defer(Call& call, Request& request) {
  membership_.throw_if_supplied();
  Route chosen;
  try {
    Path* const path = prepare(call, chosen);
    add(call, path, chosen, request);
  } catch (...) {
    gpu_.acknowledge_failure();
    throw;
  }
}

// A call that may go ahead keeps its thread's stream until it is known not to be direct.
void Communicator::add(Call& call, Path* path, const Route& chosen, Request& request) {
  if (call.stream != nullptr) call.may_go_ahead ? note_thread_stream(call) : detach_from_thread(call);
  request.add(scheduler_, call, path, chosen);
}

bool Communicator::gpu_is_busy() const {
  return gpu_.gpu() != nullptr && (!gpu_.gpu()->idle() || !gpu_.gpu()->has_delivered());
}

bool Communicator::wait_for_gpu(Seconds limit) {
  for (Backoff backoff(membership_); gpu_is_busy(); backoff.pause()) {
    if (backoff.stalled() >= limit) return false;
    if (membership_.failure.is_set()) limit = std::min<Seconds>(limit, backoff.stalled() + 1s);
  }
  return true;
}

void Communicator::finish_gpu_work() {
  if (wait_for_gpu(settings_.timeout)) return;
  membership_.failure.report(
      {UNISONO_TIMED_OUT, fmt::format("the GPU work of rank {} on {} did not finish", rank(), roster().quoted_name)});
  if (wait_for_gpu(1s)) return;
  gpu_.leak_gpu();
}

void Communicator::leave_at_exit() {
  if (membership_.is_inherited() || (gpu_.gpu() != nullptr && !gpu_.gpu()->idle())) return;
  gpu_joining_.stop();
  // A short send is over on its stream before its receive has been made.
  scheduler_.finish_host_halves();
  if (!wait_for_gpu(settings_.timeout)) return;
  if (staged_ahead_) staged_ahead_->finish();
  scheduler_.drain(settings_.timeout);
  membership_.leave();
}

void Communicator::destroy(std::unique_ptr<Communicator> communicator) {
  const Membership& membership = communicator->membership_;
  const FailureState& failure = membership.failure;
  if (membership.is_inherited()) {
    std::ignore = communicator.release();
    return;
  }
  if (in_callback()) {
    std::ignore = communicator.release();
    fail(UNISONO_INVALID_ARGUMENT, "a callback must not destroy a communicator");
  }
  const bool gpu_busy = communicator->gpu_is_busy();
  const bool failed_before = failure.is_set();
  if (Gpu* const gpu = communicator->gpu_.gpu()) gpu->acknowledge_failure();
  communicator->scheduler_.end_stays();
  communicator->scheduler_.finish_host_halves();
  communicator->gpu_joining_.stop();
  if (communicator->staged_ahead_) communicator->staged_ahead_->finish();
  communicator->scheduler_.drain(communicator->settings_.timeout);
  if (gpu_busy) communicator->finish_gpu_work();
  confirm_last_calls(membership);
  // The monitor thread would do it at its next tick, which will not come.
  Gpu* const gpu = communicator->gpu_.gpu();
  while (failure.is_set() && gpu != nullptr && !gpu->release()) std::this_thread::sleep_for(1ms);
  // A rank that only sent may not have heard of a mismatch yet. Another rank's death after the last call is no fault of
  // ours.
  if (failure.is_set() && (gpu_busy || !failed_before || failure.error().status() == UNISONO_MISMATCH))
    throw failure.error();
}

}  // namespace unisono::impl
