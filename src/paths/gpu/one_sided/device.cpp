#include "paths/gpu/one_sided/device.h"

#include "base/keyed_hash.h"
#include "paths/gpu/layout.h"
#include "paths/gpu/locate.h"
#include "paths/gpu/one_sided/strided_copier.h"
#include "paths/gpu/peer_memory.h"
#include "paths/gpu/spares.h"

namespace unisono::impl {
namespace {

// Windows and plans may outlive their communicator, and must not keep its connections.
Roster without_connections(Roster roster) {
  for (std::shared_ptr<const Member>& member : roster.members)
    member = std::make_shared<const Member>(Member{static_cast<const MemberCard&>(*member)});
  return roster;
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const Roster& roster) : roster_(without_connections(roster)) {
    check(driver().cuCtxGetDevice(&device_), "get the context's GPU");
  }

  [[nodiscard]] void* context() const override { return context_; }

  void admit_buffer(const char* role, const void* data, size_t bytes) const override {
    validate_buffer(role, find_allocation(data), bytes, device_);
  }

  void admit_stream(void* stream) const override {
    if (stream == nullptr) return;
    const ContextScope scope(context_);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &capture), "use the stream");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
      fail(UNISONO_UNSUPPORTED, "windows and resharding cannot be captured in a CUDA graph");
    CUcontext own = nullptr;
    check(driver().cuStreamGetCtx(static_cast<CUstream>(stream), &own), "use the stream");
    if (own != context_) fail(UNISONO_INVALID_ARGUMENT, "the stream is of another CUDA context than the earlier calls");
  }

  [[nodiscard]] std::function<bool()> mark(void* stream) const override {
    const ContextScope scope(context_);
    auto* const own = stream != nullptr ? static_cast<CUstream>(stream) : CU_STREAM_LEGACY;
    // Even an event has to wait for this process's turn on the GPU.
    if (driver().cuStreamQuery(own) == CUDA_SUCCESS) return [] { return true; };
    const std::shared_ptr<Event> event = spares_.borrow_event();
    record(event->get(), own);
    return [event, context = context_] {
      const ContextScope own_scope(context);
      const CUresult result = driver().cuEventQuery(event->get());
      if (result != CUDA_ERROR_NOT_READY) check(result, "complete the stream's earlier work");
      return result == CUDA_SUCCESS;
    };
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) const override {
    const ContextScope scope(context_);
    copy_on(stream_->get(), address_of(to), address_of(from), bytes);
    check(driver().cuStreamSynchronize(stream_->get()), "complete a copy");
  }

  [[nodiscard]] std::unique_ptr<StridedCopier> make_strided_copier() const override {
    const ContextScope scope(context_);
    return std::make_unique<CudaStridedCopier>();
  }

  Card card() override {
    CUuuid uuid{};
    check(driver().cuDeviceGetUuid(&uuid, device_), "identify the GPU");
    const bool has_neighbours = roster_.local_size() > roster_.ranks_in_this_process();
    return {keyed_hash({}, bytes_of(GpuCard(uuid))) | 1, has_neighbours ? peers_->label() : PeerMemory::Label{}};
  }

  void introduce(int rank, const Card& card) override {
    if (roster_.is_in_this_process(rank)) return;
    peers_->introduce(rank, card.label);
    mates_.push_back(rank);
  }

  bool exchange() override {
    const ContextScope scope(context_);
    return peers_->exchange() && std::ranges::all_of(mates_, [&](int mate) { return peers_->has_met(mate); });
  }

  std::string share(const std::byte* data, size_t bytes, int importer) override {
    const ContextScope scope(context_);
    const std::optional<BufferHandle> shared = peers_->share(find_allocation(data), bytes, importer, true);
    return shared ? pack(*shared) : "";
  }

  std::optional<std::byte*> resolve(std::string_view ticket, int owner) override {
    const ContextScope scope(context_);
    try {
      const std::optional<CUdeviceptr> address = peers_->resolve(Reader(ticket).take<BufferHandle>(), owner);
      return address ? std::optional(pointer_to(*address)) : std::nullopt;
    } catch (const Error&) {
      return nullptr;
    }
  }

 private:
  Roster roster_;
  CUcontext context_ = ContextIdentity::current().handle;
  CUdevice device_ = 0;
  std::shared_ptr<Stream> stream_ = make_in_context<Stream>(create_stream());
  // Not the communicator's, which unmaps a buffer when a call comes from another context.
  std::shared_ptr<PeerMemory> peers_ = make_in_context<PeerMemory>(roster_);
  std::vector<int> mates_;
  mutable Spares spares_;
};

}  // namespace

std::unique_ptr<Device> open_device(const Roster& roster, const void* buffer, void* stream) {
  require_cuda();
  const ContextScope scope(context_for(static_cast<CUstream>(stream), find_allocation(buffer), {}));
  return std::make_unique<CudaDevice>(roster);
}

bool thread_has_cuda_context() {
  CUcontext context = nullptr;
  return cuda_is_loaded() && driver().cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace unisono::impl
