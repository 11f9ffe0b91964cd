#include "comm/communicator.h"

#include "comm/arguments.h"
#include "engine/backoff.h"

namespace unisono::impl {

// Where the parts of a host's shared memory begin. A page takes up memory only once it is used.
struct Communicator::Layout {
  static constexpr size_t kLargestPage = 64 * kKiB;

  explicit Layout(int seats)
      : lockstep(health + round_up(Health::bytes_for(seats), kLargestPage)),
        broadcasts(lockstep + round_up(Lockstep::bytes_for(seats), kLargestPage)),
        rings(broadcasts + round_up(ShortBroadcasts::bytes_for(seats), kLargestPage)),
        end(rings + Rings::bytes_for(seats)) {}

  size_t flag_page = 0;
  size_t health = round_up(sizeof(FlagPage), kLargestPage);
  size_t lockstep;
  size_t broadcasts;
  size_t rings;
  size_t end;
};

std::unique_ptr<Communicator> Communicator::create(Exchange& exchange, const Settings& settings, std::string_view name,
                                                   uint64_t unaccounted) {
  std::unique_ptr<Communicator> communicator;
  try {
    if (settings.error) throw Error(*settings.error);
    Tuning tuning(settings.tune);
    require_agreement(exchange, describe_shared_settings(settings) + (tuning.empty() ? "" : ' ' + tuning.describe()));
    Assembly assembly = assemble(exchange, settings, [](int seats) { return Layout(seats).end; });
    const Layout layout(int(assembly.roster.neighbours.size()));
    communicator.reset(new Communicator(exchange, std::move(assembly), layout, settings, std::move(tuning), name));
    communicator->unaccounted_ = unaccounted;
    if (communicator->network_) communicator->network_->wait_until_linked(settings.timeout);
    exchange.all_gather({});  // From here on, every rank has a monitor that watches it.
  } catch (...) {
    if (communicator) {
      // Some ranks may have finished set-up. If they shrink, they must not take this one for dead.
      communicator->health_.publish({.stage = Bulletin::Stage::over});
      communicator->health_.report(current_error());
    }
    exchange.withdraw(current_error());
    throw;
  }
  if (communicator->rank() == 0) communicator->greet();
  return communicator;
}

Communicator::Communicator(Exchange& exchange, Assembly assembly, const Layout& layout, Settings settings,
                           Tuning tuning, std::string_view name)
    : settings_(std::move(settings)),
      name_(name),
      tuning_(std::move(tuning)),
      log_(settings_.log, assembly.roster.rank),
      assembly_(std::move(assembly)),
      health_(assembly_.memory->data() + layout.health, roster(), name, settings_.idle),
      network_(roster().on_one_host() ? nullptr : std::make_unique<Network>(exchange, settings_, health_)),
      tracer_(settings_.trace.empty() ? nullptr : std::make_unique<Tracer>(settings_.trace, health_, counters_, log_)),
      scheduler_(std::make_shared<Scheduler>(
          health_,
          Rings(assembly_.memory->data() + layout.rings, int(roster().neighbours.size()), health_.own_seat(),
                health_.doorbells()),
          network_.get(), log_, [this](Conversation& conversation) { return router_.carry(conversation); },
          tracer_.get())),
      lockstep_(assembly_.memory->data() + layout.lockstep, health_),
      host_(lockstep_, assembly_.memory->data() + layout.broadcasts, scheduler_->collective_channels(), health_,
            network_.get(), settings_, tuning_, counters_),
      router_(host_, {health_, settings_, tuning_, log_, lockstep_,
                      *reinterpret_cast<FlagPage*>(assembly_.memory->data() + layout.flag_page), counters_,
                      scheduler_->message_counters()}),
      monitor_(health_, network_.get(), [this] { tend(); }) {}

void Communicator::tend() const {
  if (tracer_) tracer_->flush();
  Gpu* const gpu = router_.gpu();
  if (gpu == nullptr) return;
  if (!health_.failed()) gpu->inspect(true);
  if (health_.failed()) gpu->release();
}

void Communicator::check() const {
  health_.throw_if_unusable();
  if (router_.gpu() != nullptr) router_.gpu()->inspect(false);
  health_.throw_if_failed();
}

uint64_t Communicator::counter(unisono_counter which) const {
  return (which == UNISONO_CALLS ? finished_calls() : counters_.read(which)) +
         scheduler_->message_counters().read(which);
}

void Communicator::greet() const {
  for (const std::string& unknown : settings_.unknown_names) {
    log_.warn("{} is not a setting; `unisono info` lists them", quote(unknown));
  }
  std::string where = roster().in_one_process() ? "in one process" : "in shared memory";
  if (network_)
    where =
        fmt::format("on {} hosts joined by {}", Topology(roster().host_of).host_count(), network_->transport_name());
  log_.info("{} has {} ranks {}, and uses {} kernels{}", health_.quoted_name(), size(), where, instruction_set(),
            roster().crowded ? "; ranks outnumber cores, so they do not spin" : "");
}

void Communicator::abort(std::string_view reason) const {
  health_.throw_if_inherited();
  health_.abort(reason);
  if (network_) network_->wake();
}

void Communicator::end_for_shrinking() {
  abort("to shrink it");
  scheduler_->shut_down(settings_.timeout);
}

Settings Communicator::settings_for_offspring(Seconds timeout) const {
  Settings settings = settings_;
  settings.timeout = timeout;
  settings.unknown_names.clear();
  return settings;
}

bool wants_gpu(const Call& call) {
  if (call.stream != nullptr) return true;
  const bool has_data = call.block_bytes() != 0 || info(call.collective).lengths != Lengths::equal;
  if (!has_data || call.memory != UNISONO_MEMORY_DETECT) return has_data && call.memory == UNISONO_MEMORY_CUDA;
  return cuda_is_loaded() && (is_gpu_memory(call.in) || (call.out != call.in && is_gpu_memory(call.out)));
}

// Messages have no path.
Path* Communicator::prepare(Call& call) {
  health_.throw_if_unusable();
  admit(call, rank(), size());
  const bool for_gpu = wants_gpu(call);
  if (for_gpu) router_.admit(call);
  if (is_message(call.collective)) return nullptr;
  return for_gpu || (settings_.mixed_placement && router_.must_ask(call)) ? &router_ : &host_.choose(call);
}

void Communicator::run(Call& call) {
  Path* const path = prepare(call);
  const bool is_next = path != nullptr && !scheduler_->has_queued_collectives();
  if (path == &router_ && (is_next || scheduler_->last_queued_is(staged_ahead_.get())) &&
      router_.can_stage_ahead(call)) {
    return router_.stage_ahead(call, [&] {
      staged_ahead_ = std::make_shared<Request>();
      staged_ahead_->add(scheduler_, call, path);
      staged_ahead_->start();
    });
  }
  if (is_next) return scheduler_->run_now(call, *path);
  const auto request = std::make_shared<Request>();
  add(call, path, *request);
  request->start_and_wait();
}

void Communicator::defer(Call& call, Request& request) { add(call, prepare(call), request); }

void Communicator::add(Call& call, Path* path, Request& request) {
  if (call.stream != nullptr) detach_from_thread(call);
  request.add(scheduler_, call, path);
}

bool Communicator::gpu_is_busy() const { return router_.gpu() != nullptr && !router_.gpu()->idle(); }

bool Communicator::wait_for_gpu(Seconds limit) {
  for (Backoff backoff(health_); gpu_is_busy(); backoff.pause()) {
    if (backoff.stalled() >= limit) return false;
    if (health_.failed()) limit = std::min<Seconds>(limit, backoff.stalled() + 1s);
  }
  return true;
}

void Communicator::finish_gpu_work() {
  if (wait_for_gpu(settings_.timeout)) return;
  health_.report(
      {UNISONO_TIMED_OUT, fmt::format("the GPU work of rank {} on {} did not finish", rank(), health_.quoted_name())});
  if (wait_for_gpu(1s)) return;
  router_.leak_gpu();
}

void Communicator::destroy(std::unique_ptr<Communicator> communicator) {
  const Health& health = communicator->health_;
  if (health.inherited()) {
    std::ignore = communicator.release();
    return;
  }
  if (in_callback()) {
    std::ignore = communicator.release();
    fail(UNISONO_INVALID_ARGUMENT, "a callback must not destroy a communicator");
  }
  const bool gpu_busy = communicator->gpu_is_busy();
  const bool failed_before = health.failed();
  if (communicator->staged_ahead_) communicator->staged_ahead_->finish();
  communicator->scheduler_->shut_down(communicator->settings_.timeout);
  if (gpu_busy) communicator->finish_gpu_work();
  // A rank that only sent may not have heard of a mismatch yet. Another rank's death after the last call is no fault of
  // ours.
  if (health.failed() && (gpu_busy || !failed_before || health.failure().status() == UNISONO_MISMATCH))
    throw health.failure();
}

}  // namespace unisono::impl
