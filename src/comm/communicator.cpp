#include "comm/communicator.h"

#include "comm/arguments.h"
#include "engine/backoff.h"

namespace unisono::impl {

// Where the parts of a host's shared memory begin. A page takes up memory only once it is used.
struct Communicator::Layout {
  static constexpr size_t kLargestPage = 64 * kKiB;

  explicit Layout(int seats)
      : lockstep(health + round_up(Health::bytes_for(seats), kLargestPage)),
        rings(lockstep + round_up(Lockstep::bytes_for(seats), kLargestPage)),
        end(rings + Rings::bytes_for(seats)) {}

  size_t flag_page = 0;
  size_t health = round_up(sizeof(FlagPage), kLargestPage);
  size_t lockstep;
  size_t rings;
  size_t end;
};

std::unique_ptr<Communicator> Communicator::create(Exchange& exchange, const Settings& settings, std::string_view name,
                                                   uint64_t unaccounted) {
  std::unique_ptr<Communicator> communicator;
  try {
    if (settings.error) throw Error(*settings.error);
    Tuning tuning(settings.tune);
    require_agreement(exchange, describe_transports(settings) + (tuning.empty() ? "" : ' ' + tuning.describe()));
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
      health_(assembly_.memory->data() + layout.health, roster(), name),
      network_(roster().on_one_host() ? nullptr : std::make_unique<Network>(exchange, settings_, health_)),
      scheduler_(
          std::make_shared<Scheduler>(health_,
                                      Rings(assembly_.memory->data() + layout.rings, int(roster().neighbours.size()),
                                            health_.own_seat(), health_.doorbells()),
                                      network_.get(), log_)),
      flag_page_(*reinterpret_cast<FlagPage*>(assembly_.memory->data() + layout.flag_page)),
      lockstep_(assembly_.memory->data() + layout.lockstep, health_),
      shared_memory_(lockstep_, health_),
      planned_(scheduler_->collective_channels(), health_, tuning_),
      monitor_(health_, network_.get(), [this] { release_streams(flag_page_, roster()); }) {}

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
  health_.report({UNISONO_ABORTED, fmt::format("{} aborted {}{}", roster().describe(rank()), health_.quoted_name(),
                                               reason.empty() ? "" : ": " + quote(reason))});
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

Path& Communicator::prepare_gpu(Call& call) {
  if (!cuda_is_loaded())
    fail(UNISONO_INVALID_ARGUMENT, "the options ask for the GPU, but this program has not started CUDA");
  if (!settings_.allows(TransportKind::cuda))
    fail(UNISONO_UNSUPPORTED, "the call is for the GPU, but UNISONO_TRANSPORTS lacks cuda");
  if (!roster().on_one_host()) fail(UNISONO_UNSUPPORTED, "GPU calls need all ranks to share memory on one host");
  if (!is_basic(call.collective)) fail(UNISONO_UNSUPPORTED, "{} takes only host memory", info(call.collective).name);
  if (call.custom != nullptr) fail(UNISONO_UNSUPPORTED, "GPU calls take only the built-in operators");
  if (!gpu_) gpu_ = make_shared_gpu_path(lockstep_, health_, flag_page_);
  gpu_->validate(call);
  call.placement = call.signature.placement = Placement::cuda;
  return *gpu_;
}

// The choice rests only on the signature, the roster and the tuning, which all ranks share. Messages have no path.
Path* Communicator::prepare(Call& call) {
  check();
  admit(call, rank(), size());
  if (wants_gpu(call)) return &prepare_gpu(call);
  if (is_message(call.collective)) return nullptr;
  if (network_ || !is_basic(call.collective) || call.custom != nullptr) return &planned_;
  if (!tuning_.empty() && tuning_.find(call.signature, size()) != nullptr) return &planned_;
  return &shared_memory_;
}

void Communicator::run(Call& call) {
  Path* const path = prepare(call);
  if (path != nullptr && !scheduler_->has_queued_collectives()) return scheduler_->run_now(call, *path);
  const auto request = std::make_shared<Request>();
  request->add(scheduler_, call, path);
  request->start_and_wait();
}

void Communicator::defer(Call& call, Request& request) {
  Path* const path = prepare(call);
  request.add(scheduler_, call, path);
}

bool Communicator::wait_for_gpu(Seconds limit) {
  for (Backoff backoff(health_); !gpu_->idle(); backoff.pause()) {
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
  // Freeing what a busy stream still refers to would wait for that stream.
  std::ignore = gpu_.release();
  std::ignore = new std::shared_ptr(assembly_.memory);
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
  const bool gpu_busy = communicator->gpu_ && !communicator->gpu_->idle();
  const bool failed_before = health.failed();
  communicator->scheduler_->shut_down(communicator->settings_.timeout);
  if (gpu_busy) communicator->finish_gpu_work();
  // A rank that only sent may not have heard of a mismatch yet. Another rank's death after the last call is no fault of
  // ours.
  if (health.failed() && (gpu_busy || !failed_before || health.failure().status() == UNISONO_MISMATCH))
    throw health.failure();
}

}  // namespace unisono::impl
