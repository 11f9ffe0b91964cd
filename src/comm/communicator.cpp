#include "comm/communicator.h"

#include "comm/arguments.h"
#include "engine/backoff.h"

namespace unisono::impl {

// Where the parts of a host's shared memory begin. A page takes up memory only once it is used.
struct Communicator::Layout {
  static constexpr size_t kLargestPage = 64 * kKiB;

  explicit Layout(int seats)
      : lockstep(health + round_up(Health::bytes_for(seats), kLargestPage)),
        end(lockstep + Lockstep::bytes_for(seats)) {}

  size_t flag_page = 0;
  size_t health = round_up(sizeof(FlagPage), kLargestPage);
  size_t lockstep;
  size_t end;
};

std::unique_ptr<Communicator> Communicator::create(Exchange& exchange, const Settings& settings,
                                                   std::string_view name) {
  try {
    if (settings.error) throw Error(*settings.error);
    Assembly assembly = assemble(exchange, settings, [](int seats) { return Layout(seats).end; });
    const Layout layout(int(assembly.roster.neighbours.size()));
    std::unique_ptr<Communicator> communicator(new Communicator(std::move(assembly), layout, settings, name));
    exchange.all_gather({});  // From here on, every rank has a monitor that watches it.
    return communicator;
  } catch (...) {
    exchange.withdraw(current_error());
    throw;
  }
}

Communicator::Communicator(Assembly assembly, const Layout& layout, Settings settings, std::string_view name)
    : settings_(std::move(settings)),
      log_(settings_.log, assembly.roster.rank),
      assembly_(std::move(assembly)),
      health_(assembly_.memory->data() + layout.health, assembly_.roster, name),
      flag_page_(*reinterpret_cast<FlagPage*>(assembly_.memory->data() + layout.flag_page)),
      lockstep_(assembly_.memory->data() + layout.lockstep, health_),
      shared_memory_(lockstep_, health_),
      watchdog_(health_, log_),
      monitor_(health_, [this] { release_streams(flag_page_, assembly_.roster); }) {
  const Roster& roster = assembly_.roster;
  if (!roster.on_one_host()) {
    fail(UNISONO_UNSUPPORTED, "{}",
         settings_.allows(TransportKind::shm) ? "the ranks do not all share memory; they must be on one host"
                                              : "UNISONO_TRANSPORTS lacks shm, which several ranks need");
  }
  if (rank() != 0) return;
  for (const std::string& unknown : settings_.unknown_names) {
    log_.warn("{} is not a setting; `unisono info` lists them", quote(unknown));
  }
  log_.info("{} has {} ranks in {}, and uses {} kernels{}", health_.quoted_name(), size(),
            roster.in_one_process() ? "one process" : "shared memory", instruction_set(),
            roster.crowded ? "; ranks outnumber cores, so they do not spin" : "");
}

void Communicator::check() const {
  if (inherited()) fail(UNISONO_INVALID_ARGUMENT, "a forked child cannot use its parent's communicator");
  health_.throw_if_failed();
}

Path& Communicator::choose_path(Call& call) {
  const bool has_data = call.block_bytes() != 0;
  const bool on_gpu = call.stream != nullptr || (has_data && call.memory == UNISONO_MEMORY_CUDA) ||
                      (has_data && call.memory == UNISONO_MEMORY_DETECT && cuda_is_loaded() &&
                       (is_gpu_memory(call.in) || (call.out != call.in && is_gpu_memory(call.out))));
  if (!on_gpu) return shared_memory_;
  if (!cuda_is_loaded())
    fail(UNISONO_INVALID_ARGUMENT, "the options ask for the GPU, but this program has not started CUDA");
  if (!settings_.allows(TransportKind::cuda))
    fail(UNISONO_UNSUPPORTED, "the call is for the GPU, but UNISONO_TRANSPORTS lacks cuda");
  if (!gpu_) gpu_ = make_shared_gpu_path(lockstep_, health_, flag_page_);
  gpu_->validate(call);
  call.placement = Placement::cuda;
  return *gpu_;
}

void Communicator::run(Call& call) {
  check();
  validate_arguments(call, rank(), size());
  Path& path = choose_path(call);
  call.number = ++calls_;
  health_.own().calls_begun.store(calls_, std::memory_order_relaxed);
  try {
    path.start(call);
    drive(call, path);
  } catch (...) {
    // The others are in this call too, so whatever went wrong here ends it for them as well.
    const Error error = current_error();
    const bool names_ranks = error.status() == UNISONO_MISMATCH || error.status() == UNISONO_RANK_LOST ||
                             error.status() == UNISONO_TIMED_OUT;
    health_.report(names_ranks
                       ? error
                       : Error(error.status(), fmt::format("{} failed in {}: {}", assembly_.roster.describe(rank()),
                                                           health_.name_call(call.number), error.what())));
    path.abandon();
    throw health_.failure();
  }
}

void Communicator::drive(const Call& call, Path& path) {
  Backoff backoff(health_);
  std::optional<Error> verdict;
  for (Progress progress = path.advance(); progress != Progress::done; progress = path.advance()) {
    if (progress == Progress::moved) {
      backoff.reset();
      verdict.reset();
    } else if (verdict) {
      throw Error(*verdict);
    } else if (backoff.pause()) {
      verdict = watchdog_.examine(call, path, backoff.stalled());
    }
  }
}

bool Communicator::wait_for_gpu(Seconds limit) {
  for (Backoff backoff(health_); !gpu_->idle(); backoff.pause()) {
    if (backoff.stalled() >= limit) return false;
    if (health_.failed()) limit = std::min<Seconds>(limit, backoff.stalled() + 1s);
  }
  return true;
}

void Communicator::destroy(std::unique_ptr<Communicator> communicator) {
  if (communicator->inherited()) {
    std::ignore = communicator.release();
    return;
  }
  if (!communicator->gpu_ || communicator->gpu_->idle()) return;
  const Health& health = communicator->health_;
  if (!communicator->wait_for_gpu(communicator->timeout())) {
    health.report({UNISONO_TIMED_OUT, fmt::format("the GPU work of rank {} on {} did not finish", communicator->rank(),
                                                  health.quoted_name())});
    // Freeing what a busy stream still refers to would wait for that stream.
    if (!communicator->wait_for_gpu(1s)) {
      std::ignore = communicator->gpu_.release();
      std::ignore = new std::shared_ptr(communicator->assembly_.memory);
    }
  }
  health.throw_if_failed();
}

}  // namespace unisono::impl
