#pragma once

#include <c10/util/ScopeExit.h>

#include "completer.h"
#include "sequencer.h"
#include "streams.h"

namespace unisono::pytorch {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// PyTorch copies a group's options to split it, and their base class cannot be copied in Python.
struct GroupOptions : c10d::Backend::Options {
  GroupOptions(Milliseconds limit, const std::string& name) : c10d::Backend::Options("unisono", limit) {
    group_name = name;
  }
  // Newer PyTorch has this as a virtual function. Without it, a split would change the parent's options.
  // NOLINTNEXTLINE(modernize-use-override)
  [[nodiscard]] c10::intrusive_ptr<c10d::Backend::Options> clone() const {
    return c10::make_intrusive<GroupOptions>(*this);
  }
};

// A process group's communicator, and how batches run on it.
class Group : public c10d::Backend {
 public:
  // `alias` is the backend that the program asked for. The group has no communicator before `join`.
  Group(int rank, int size, c10::intrusive_ptr<GroupOptions> options, std::string alias)
      : c10d::Backend(rank, size), options_(std::move(options)), alias_(std::move(alias)) {
    const std::scoped_lock lock(all_mutex);
    all.insert(this);
  }

  ~Group() override {
    {
      const std::scoped_lock lock(all_mutex);
      all.erase(this);
    }
    completer_->withdraw_receives();
  }

  // At exit, so that other ranks do not take this one for dead. It waits for no peer.
  static void close_all() {
    std::vector<std::shared_ptr<WatchedCommunicator>> comms;
    std::vector<std::pair<std::shared_ptr<Sequencer>, std::shared_ptr<Completer>>> queues;
    {
      const std::scoped_lock lock(all_mutex);
      for (Group* group : all) {
        group->give_up_gpu_messages();
        if (auto comm = group->take_communicator(Absence::destroyed)) comms.push_back(std::move(comm));
        queues.emplace_back(group->sequencer_, group->completer_);
      }
    }
    for (const auto& [sequencer, completer] : queues) completer->withdraw_receives();
    comms.clear();
    for (const auto& [sequencer, completer] : queues) {
      sequencer->drain();
      completer->drain();
    }
  }

  // NOLINTNEXTLINE(readability-const-return-type): PyTorch's signature.
  [[nodiscard]] const std::string getBackendName() const override { return "unisono"; }
  [[nodiscard]] const std::string& alias() const { return alias_; }
  [[nodiscard]] c10::intrusive_ptr<GroupOptions> options() const { return options_; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(Milliseconds timeout) override { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return communicator()->finished_calls(); }

  // A program for Gloo may count on a work for each message of a batch.
  [[nodiscard]] bool supportsCoalescing() const override { return alias_ != "gloo"; }

  void startCoalescing() override {
    cancel_coalescing();
    const std::scoped_lock lock(mutex_);
    coalesced_.try_emplace(std::this_thread::get_id());
    is_coalescing_ = true;
  }

  WorkPointer endCoalescing() override {
    std::optional<Batch> batch = cancel_coalescing();
    TORCH_CHECK(batch, "unisono: this thread has not started coalescing");
    if (batch->calls.empty()) return finished_work(c10d::OpType::COALESCED);
    batch->is_group = true;
    return launch(c10d::OpType::COALESCED, std::move(*batch), true, c10d::kUnsetTimeout);
  }

  std::optional<Batch> cancel_coalescing() {
    const std::scoped_lock lock(mutex_);
    auto own = coalesced_.extract(std::this_thread::get_id());
    is_coalescing_ = !coalesced_.empty();
    return own ? std::optional(std::move(own.mapped())) : std::nullopt;
  }

  c10d::ErrorType getError() override {
    const std::scoped_lock lock(mutex_);
    const unisono_status status = comm_ ? unisono_comm_check(comm_->get()) : last_status_;
    if (status == UNISONO_OK) return c10d::ErrorType::SUCCESS;
    return status == UNISONO_TIMED_OUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
  }

  // NOLINTBEGIN(modernize-use-override, readability-*): newer PyTorch has these.
  [[nodiscard]] bool supportsAbortHooks() const { return true; }
  void registerAbortHook(int64_t id, AbortHooks::Hook hook) { hooks_->set(id, std::move(hook)); }
  void unregisterAbortHook(int64_t id) { hooks_->set(id, nullptr); }
  // NOLINTEND(modernize-use-override, readability-*)

  // The first call on the GPU waits for all ranks, since it joins them.
  void eagerConnectSingleDevice(at::Device device) override {
    const std::shared_ptr<WatchedCommunicator> comm = communicator_if_any();
    if (!comm || !device.is_cuda() || size_ == 1) return;
    const c10::DeviceGuard on_device(device);
    const c10::Stream stream = current_stream(device);
    std::ignore = stream.query();  // That makes the context current.
    const unisono_options options{.size = sizeof options, .stream = Streams::handle_of(stream)};
    run_in_turn(*comm, [&] { return unisono_barrier(comm->get(), &options); });
  }

  void waitForPendingWorks() override {
    drain();
    wait_for_streams();
  }

  void abort() override {
    if (const auto comm = communicator_if_any()) {
      comm->run_hooks();
      comm->abort();
    }
    drain();
    take_communicator(Absence::aborted);
  }

  // Messages that no peer has matched must not keep the program here.
  void shutdown() override {
    sequencer_->drain();
    if (const auto comm = communicator_if_any()) comm->forget_hooks();
    completer_->withdraw_receives();
    completer_->drain(kLongestLinger);
    give_up_gpu_messages();
    leave(Absence::destroyed);
  }

  // Makes one blocking call on host memory, without a batch or a work.
  template <class Call>
  void run_on_host(const Call& call) {
    const std::shared_ptr<WatchedCommunicator> comm = communicator();
    const unisono_options options{
        .size = sizeof options, .timeout = own_timeout(*comm, c10d::kUnsetTimeout), .memory = UNISONO_MEMORY_HOST};
    run_in_turn(*comm, [&] { return call(comm->get(), &options); });
  }

  // For a window's call, which has no turn among the collectives. It is over, or on `stream`, when this returns.
  template <class Call>
  WorkPointer run_one_sided(std::optional<c10::Stream> stream, const Call& call) {
    const std::shared_ptr<WatchedCommunicator> comm = communicator();
    comm->watch([&] { throw_if_failed(call()); });
    const auto work = c10::make_intrusive<Work>(Work::Origin{rank_, c10d::OpType::UNKNOWN, "", stream, comm}, Batch());
    work->settle();
    return work;
  }

 protected:
  bool stops_streams = true;  // See unisono_comm_options.

  // Why a group has no communicator.
  enum class Absence { unconfigured, suspended, shrunk, aborted, destroyed };

  void join(c10d::Store& store, Milliseconds timeout) {
    auto comm = std::make_shared<WatchedCommunicator>(
        meet_over(store, rank_, size_, timeout, options_->group_name, stops_streams), timeout, hooks_);
    const std::scoped_lock lock(mutex_);
    comm_.swap(comm);
  }

  // Aborting would also fail a rank that is still in the last call that this one has finished. So it does that only to
  // end calls of its own. Ranks that wait for this one are told either way.
  void leave(Absence reason) {
    if (const auto comm = take_communicator(reason)) {
      comm->forget_hooks();
      completer_->withdraw_receives();
      if (blocked_threads_ != 0 || !sequencer_->is_idle() || has_messages_in_flight())
        comm->abort("it left the process group while calls were in flight");
    }
    drain();
  }

  [[nodiscard]] bool has_messages_in_flight() { return !completer_->is_idle(); }

  [[nodiscard]] bool is_absent(Absence reason) {
    const std::scoped_lock lock(mutex_);
    return !comm_ && absence_ == reason;
  }

  std::shared_ptr<WatchedCommunicator> communicator_if_any() {
    const std::scoped_lock lock(mutex_);
    return comm_;
  }

  std::shared_ptr<WatchedCommunicator> communicator() {
    constexpr std::array kReasons{"has no ranks until it is reconfigured", "is suspended. Call resume() first.",
                                  "has been shrunk. Use the new one.", "has been aborted", "has been destroyed"};
    const std::scoped_lock lock(mutex_);
    if (!comm_)
      C10_THROW_ERROR(DistBackendError, c10::str("unisono: the process group ", kReasons.at(size_t(absence_))));
    return comm_;
  }

  WorkPointer launch(c10d::OpType type, Batch&& batch, bool is_async, Milliseconds timeout) {
    if (is_coalescing_ && coalesce(type, batch)) return finished_work(type);
    const std::shared_ptr<WatchedCommunicator> comm = communicator();
    const bool on_gpu = batch.device && batch.device->is_cuda();
    const c10::OptionalDeviceGuard on_device(on_gpu ? batch.device : std::nullopt);
    // With a bound device, NCCL's backend too has all messages on the group's one communicator.
    batch.is_group |= getBoundDeviceId().has_value();
    const std::optional<c10::Stream> stream =
        on_gpu ? std::optional(streams_.stream_for(batch, is_async)) : std::nullopt;
    const unisono_options options{.size = sizeof options,
                                  .stream = stream ? Streams::handle_of(*stream) : nullptr,
                                  .timeout = own_timeout(*comm, timeout),
                                  .memory = on_gpu ? UNISONO_MEMORY_CUDA : UNISONO_MEMORY_HOST};
    Work::Origin origin{rank_, type, batch.is_profiled ? alias_ + ':' + title_of(type) : "", stream, comm};
    if (!batch.link && is_async && !on_gpu && Sequencer::of_this_thread == nullptr)
      return comm->watch([&] { return sequencer_->start(std::move(origin), std::move(batch), *comm, options); });

    const auto work = c10::make_intrusive<Work>(std::move(origin), std::move(batch));
    if (work->batch().link) {
      comm->watch([&] { completer_->start(work, *comm, options); });
      if (on_gpu) work->is_done() ? work->settle() : streams_.reserve(*stream, work);
    } else {
      run_in_turn(*comm, [&] { return work->batch().run(comm->get(), options); });
      work->settle();
    }
    return work;
  }

  [[nodiscard]] WorkPointer finished_work(c10d::OpType type) const {
    const auto work = c10::make_intrusive<Work>(Work::Origin{rank_, type}, Batch());
    work->settle();
    return work;
  }

  // NCCL's barrier also waits for the GPU, and programs rely on that.
  void wait_for_streams(std::optional<at::Device> device = std::nullopt) {
    const std::shared_ptr<WatchedCommunicator> comm = communicator_if_any();
    for (const c10::Stream& stream : streams_.of_collectives(device))
      comm ? comm->watch([&] { comm->wait_for(stream); }) : stream.synchronize();
  }

 private:
  static constexpr std::chrono::seconds kLongestLinger{5};
  static inline std::mutex all_mutex;
  static inline std::set<Group*> all;

  // As PyTorch's own backends name them.
  static const char* title_of(c10d::OpType type) {
    constexpr std::array kInOrder{
        "broadcast",     "all_reduce", "all_reduce",     "reduce",     "all_gather",       "all_gather", "all_gather",
        "gather",        "scatter",    "reduce_scatter", "all_to_all", "all_to_all",       "send",       "recv",
        "recvAnySource", "barrier",    "reduce_scatter", "coalesced",  "sparse_all_reduce"};
    return kInOrder.at(size_t(type));
  }

  // Zero leaves it to the communicator, under which a receive that nobody waits for yet does not time out.
  [[nodiscard]] double own_timeout(const WatchedCommunicator& comm, Milliseconds given) const {
    constexpr double kAtOnce = 1e-6;
    if (given >= Milliseconds::zero()) return std::max(Seconds(given).count(), kAtOnce);
    return options_->timeout != comm.timeout ? Seconds(options_->timeout).count() : 0;
  }

  template <class Call>
  void run_in_turn(WatchedCommunicator& comm, const Call& call) {
    ++blocked_threads_;
    const auto counted = c10::make_scope_exit([&] { --blocked_threads_; });
    comm.watch([&] { throw_if_failed(sequencer_->run(options_->timeout, call)); });
  }

  // Returns whether this thread is coalescing.
  bool coalesce(c10d::OpType type, Batch& batch) {
    std::unique_lock lock(mutex_);
    const auto own = coalesced_.find(std::this_thread::get_id());
    if (own == coalesced_.end()) return false;
    lock.unlock();
    TORCH_CHECK_VALUE(type != c10d::OpType::_ALLREDUCE_SPARSE, "unisono: a sparse all-reduce cannot be coalesced");
    own->second.absorb(std::move(batch));
    return true;
  }

  // A receive on the GPU cannot be taken back.
  void give_up_gpu_messages() {
    const std::shared_ptr<WatchedCommunicator> comm = communicator_if_any();
    const auto deadline = std::chrono::steady_clock::now() + kLongestLinger;
    while (comm && streams_.has_busy_messages() && !comm->has_failed()) {
      if (std::chrono::steady_clock::now() > deadline)
        comm->abort("it left the process group while messages were in flight");
      std::this_thread::sleep_for(Milliseconds(1));
    }
  }

  void drain() {
    sequencer_->drain();
    completer_->drain();
  }

  std::shared_ptr<WatchedCommunicator> take_communicator(Absence reason) {
    const std::scoped_lock lock(mutex_);
    absence_ = reason;
    if (comm_) last_status_ = unisono_comm_check(comm_->get());
    if (reason == Absence::aborted && last_status_ == UNISONO_OK) last_status_ = UNISONO_ABORTED;
    return std::move(comm_);
  }

  c10::intrusive_ptr<GroupOptions> options_;
  std::string alias_;
  std::shared_ptr<AbortHooks> hooks_ = std::make_shared<AbortHooks>();
  std::shared_ptr<Sequencer> sequencer_ = std::make_shared<Sequencer>();
  std::shared_ptr<Completer> completer_ = std::make_shared<Completer>();
  Streams streams_;
  std::atomic<int> blocked_threads_ = 0;
  std::atomic<bool> is_coalescing_ = false;  // On any thread.
  std::mutex mutex_;                         // For the rest.
  std::map<std::thread::id, Batch> coalesced_;
  std::shared_ptr<WatchedCommunicator> comm_;
  Absence absence_ = Absence::unconfigured;
  unisono_status last_status_ = UNISONO_OK;
};

}  // namespace unisono::pytorch
