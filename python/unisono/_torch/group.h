#pragma once

#include <map>
#include <set>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "completer.h"

namespace unisono::pytorch {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using Milliseconds = std::chrono::milliseconds;

inline unisono_comm* meet_over(c10d::Store& store, int rank, int size, Milliseconds timeout, const std::string& name) {
  // A store outlives a group, and a later group may get the same name.
  struct Context {
    c10d::Store& store;
    std::string prefix;
  };
  Context context{store, std::to_string(store.add("unisono/joined/" + std::to_string(rank), 1)) + '/'};
  unisono_comm_options options{
      .size = sizeof options, .name = name.c_str(), .rank = rank, .rank_count = size, .context = &context};
  options.store_set = [](const char* key, const void* value, size_t bytes, void* given) {
    const auto* const begin = static_cast<const uint8_t*>(value);
    static_cast<Context*>(given)->store.set(static_cast<Context*>(given)->prefix + key,
                                            std::vector(begin, begin + bytes));
    return 0;
  };
  options.store_get = [](const char* key, void* value, size_t* bytes, void* given) {
    auto& [from, prefix] = *static_cast<Context*>(given);
    const std::vector<uint8_t> found = from.check({prefix + key}) ? from.get(prefix + key) : std::vector<uint8_t>();
    std::copy_n(found.begin(), std::min(std::exchange(*bytes, found.size()), found.size()),
                static_cast<uint8_t*>(value));
    return 0;
  };
  options.timeout = Seconds(timeout).count();
  unisono_comm* comm = nullptr;
  throw_if_failed(unisono_comm_create(&options, &comm));
  return comm;
}

// PyTorch copies a group's options to split it, and their base class cannot be copied in Python.
struct GroupOptions : c10d::Backend::Options {
  explicit GroupOptions(Milliseconds limit) : c10d::Backend::Options("unisono", limit) {}
  // Newer PyTorch has this as a virtual function. Without it, a split would change the parent's options.
  // NOLINTNEXTLINE(modernize-use-override)
  [[nodiscard]] c10::intrusive_ptr<c10d::Backend::Options> clone() const {
    return c10::make_intrusive<GroupOptions>(*this);
  }
};

// A process group's communicator, and how batches run on it.
//
// As with NCCL's backend, a synchronous GPU call runs on the current stream, and an asynchronous one on a stream of the
// group's that follows the current one. Messages have a stream for each peer and direction, so that none holds up
// another.
class Group : public c10d::Backend {
 public:
  Group(c10d::Store& store, int rank, int size, Milliseconds timeout, const std::string& name)
      : c10d::Backend(rank, size),
        options_(c10::make_intrusive<GroupOptions>(timeout)),
        comm_(std::make_shared<Communicator>(
            Communicator::adopt(meet_over(store, rank, size, timeout, "process group " + name)))) {
    const std::scoped_lock lock(all_mutex);
    all.insert(this);
  }

  ~Group() override {
    const std::scoped_lock lock(all_mutex);
    all.erase(this);
  }

  // At exit, so that other ranks do not take this one for dead. It waits for no peer.
  static void close_all() {
    std::vector<std::shared_ptr<Communicator>> comms;
    std::vector<std::shared_ptr<Completer>> completers;
    {
      const std::scoped_lock lock(all_mutex);
      for (Group* group : all) {
        comms.push_back(group->take_communicator());
        completers.push_back(group->completer_);
      }
    }
    comms.clear();
    for (const auto& completer : completers) completer->drain();
  }

  // NOLINTNEXTLINE(readability-const-return-type): PyTorch's signature.
  [[nodiscard]] const std::string getBackendName() const override { return "unisono"; }
  [[nodiscard]] c10::intrusive_ptr<GroupOptions> options() const { return options_; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(Milliseconds timeout) override { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return communicator()->finished_calls(); }
  [[nodiscard]] bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { coalesced_.emplace(); }

  WorkPointer endCoalescing() override {
    TORCH_CHECK(coalesced_, "unisono: coalescing has not been started");
    Batch batch = *std::exchange(coalesced_, std::nullopt);
    if (batch.link) batch.link = {-1, true};
    return launch(c10d::OpType::COALESCED, std::move(batch), true, c10d::kUnsetTimeout);
  }

  c10d::ErrorType getError() override {
    const unisono_status status = unisono_comm_check(communicator()->get());
    if (status == UNISONO_OK) return c10d::ErrorType::SUCCESS;
    return status == UNISONO_TIMED_OUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
  }

  void waitForPendingWorks() override {
    completer_->drain();
    wait_for_streams();
  }

  void abort() override {
    if (const auto comm = take_communicator()) comm->abort();
    completer_->drain();
  }

  void shutdown() override {
    completer_->drain();
    take_communicator();
  }

 protected:
  WorkPointer launch(c10d::OpType type, Batch&& batch, bool is_async, Milliseconds timeout) {
    if (coalesced_) {
      coalesced_->absorb(std::move(batch));
      const auto placeholder =
          c10::make_intrusive<Work>(rank_, type, Batch(), std::nullopt, std::weak_ptr<Communicator>());
      placeholder->settle();
      return placeholder;
    }
    const std::shared_ptr<Communicator> comm = communicator();
    const bool on_gpu = batch.device && batch.device->is_cuda();
    const bool is_message = batch.link.has_value();
    // A future's callback that waited for a later future would wait for its own thread.
    const bool in_background = is_message || (is_async && !on_gpu && !Completer::is_this_thread);
    const std::optional<c10::Stream> stream = on_gpu ? std::optional(stream_for(batch, is_async)) : std::nullopt;
    unisono_options options{.size = sizeof options,
                            .timeout = own_timeout(timeout),
                            .memory = on_gpu ? UNISONO_MEMORY_CUDA : UNISONO_MEMORY_HOST};
    if (stream) options.stream = std::max(stream->native_handle(), kLegacyStream, std::less());

    const c10::OptionalDeviceGuard on_device(on_gpu ? batch.device : std::nullopt);
    const auto work = c10::make_intrusive<Work>(rank_, type, std::move(batch), stream, comm);
    std::unique_lock turn(collectives_mutex_, std::defer_lock);
    if (!is_message) turn.lock();
    if (in_background) {
      start(work, comm->get(), options);
    } else {
      for (const Batch::Call& call : work->batch().calls) throw_if_failed(call(comm->get(), &options));
      work->settle();
    }
    return work;
  }

  // Zero leaves it to the communicator, under which a receive that nobody waits for yet does not time out.
  [[nodiscard]] double own_timeout(Milliseconds given) const {
    if (given > kNoTimeout) return Seconds(given).count();
    return options_->timeout != first_timeout_ ? Seconds(options_->timeout).count() : 0;
  }

  // NCCL's barrier also waits for the GPU, and programs rely on that.
  void wait_for_streams() {
    for (const c10::Stream& stream : streams_in_use()) stream.synchronize();
  }

 private:
  static inline void* const kLegacyStream = std::bit_cast<void*>(uintptr_t{1});
  static inline std::mutex all_mutex;
  static inline std::set<Group*> all;

  std::shared_ptr<Communicator> communicator() {
    const std::scoped_lock lock(mutex_);
    if (!comm_) C10_THROW_ERROR(DistBackendError, "unisono: the process group has been destroyed");
    return comm_;
  }

  std::shared_ptr<Communicator> take_communicator() {
    const std::scoped_lock lock(mutex_);
    return std::move(comm_);
  }

  c10::Stream stream_for(const Batch& batch, bool is_async) {
    const at::Device device = *batch.device;
    const c10::Stream current = current_stream(device);
    const c10::impl::VirtualGuardImpl cuda(device.type());
    const std::scoped_lock lock(mutex_);
    gpu_ = device;
    if (!is_async) return current;
    auto own = streams_.find(batch.link);
    if (own == streams_.end()) own = streams_.emplace(batch.link, cuda.getStreamFromGlobalPool(device, true)).first;
    c10::Event ready(device.type());
    ready.record(current);
    ready.block(own->second);
    for (const at::Tensor& tensor : batch.used) cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), own->second);
    return own->second;
  }

  std::vector<c10::Stream> streams_in_use() {
    const std::scoped_lock lock(mutex_);
    std::vector<c10::Stream> streams;
    if (gpu_) streams.push_back(current_stream(*gpu_));
    if (streams_.contains(std::nullopt)) streams.push_back(streams_.at(std::nullopt));
    return streams;
  }

  void start(const c10::intrusive_ptr<Work>& work, unisono_comm* comm, const unisono_options& options) {
    throw_if_failed(unisono_group_begin());
    for (const Batch::Call& call : work->batch().calls) {
      const unisono_status status = call(comm, &options);
      if (status != UNISONO_OK) unisono_group_cancel();
      throw_if_failed(status);
    }
    auto ticket = std::make_unique<Completer::Ticket>(Completer::Ticket{completer_, work});
    unisono_request* request = nullptr;
    const unisono_options whole{
        .size = sizeof whole, .request = &request, .callback = Completer::arrive, .context = ticket.get()};
    throw_if_failed(unisono_group_end(&whole));
    work->request().reset(request);
    completer_->track(work);
    Completer::arrive(UNISONO_OK, ticket.release());
  }

  c10::intrusive_ptr<GroupOptions> options_;
  Milliseconds first_timeout_ = options_->timeout;  // The communicator's.
  std::shared_ptr<Completer> completer_ = std::make_shared<Completer>();
  std::optional<Batch> coalesced_;
  std::mutex collectives_mutex_;
  std::mutex mutex_;  // For the rest.
  std::shared_ptr<Communicator> comm_;
  std::optional<at::Device> gpu_;
  std::map<std::optional<std::pair<int, bool>>, c10::Stream> streams_;  // By link.
};

}  // namespace unisono::pytorch
