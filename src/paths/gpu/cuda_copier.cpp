#include "paths/gpu/cuda_copier.h"
#include "base/time.h"
#include "cuda/driver/waiting_streams.h"
#include "paths/gpu/stream_flags.h"

namespace unisono::impl {
namespace {

class CudaCopier final : public Copier {
 public:
  CudaCopier(size_t slot_bytes, bool for_peers) : Copier(slot_bytes, for_peers), mapped_(pages(), total_bytes()) {}

  void follow(void* stream) override {
    const ContextScope scope(context_);
    record(handover_.get(), stream != nullptr ? static_cast<CUstream>(stream) : CU_STREAM_LEGACY);
    for (const Stream& queue : queues_) wait_on(queue.get(), handover_.get());
  }

  // The last copy back follows all else. A callback also runs when the context has failed, and so tells the host's
  // half, which must not call the driver.
  void lead(void* stream) override {
    const ContextScope scope(context_);
    record(handover_.get(), queue(Direction::to_device));
    wait_on(static_cast<CUstream>(stream), handover_.get());
    const auto note_result = [](CUstream /*stream*/, CUresult result, void* data) {
      const std::unique_ptr<Pages> pages(static_cast<Pages*>(data));
      reinterpret_cast<Gates*>(pages->get())->device_error = result;
    };
    auto kept = std::make_unique<Pages>(pages());
    impl::check(driver().cuStreamAddCallback(queue(Direction::to_device), note_result, kept.get(), 0),
                "watch the copies");
    std::ignore = kept.release();
  }

  void copy(Direction direction, std::byte* to, const std::byte* from, size_t bytes) override {
    const ContextScope scope(context_);
    impl::check(direction == Direction::to_host
                    ? driver().cuMemcpyDtoHAsync(to, address_of(from), bytes, queue(direction))
                    : driver().cuMemcpyHtoDAsync(address_of(to), from, bytes, queue(direction)),
                "enqueue a staging copy");
  }

  void wait_until_produced(Direction direction, uint64_t chunks) override {
    const std::shared_lock no_freeing = WaitingStreams::hold_off_freeing();
    awaited_ = std::max(awaited_.load(), chunks);
    const ContextScope scope(context_);
    StreamFlags(mapped_).wait_for_at_least(gates().produced, chunks).enqueue(queue(direction));
  }

  void mark_copied(Direction direction, uint64_t chunks) override {
    const ContextScope scope(context_);
    StreamFlags(mapped_).write(gates().copied[size_t(direction)], chunks).enqueue(queue(direction));
  }

  void check(bool may_ask) override {
    auto result = CUresult(gates().device_error.load());
    if (may_ask && since_asked_.elapsed() > 1ms) {
      const ContextScope scope(context_);
      result = driver().cuStreamQuery(queue(Direction::to_host));
      since_asked_ = {};
    }
    if (result != CUDA_ERROR_NOT_READY) impl::check(result, "complete a staging copy");
  }

 private:
  [[nodiscard]] CUstream queue(Direction direction) const { return queues_[size_t(direction)].get(); }

  CUcontext context_ = ContextIdentity::current().handle;
  MappedPages mapped_;
  std::array<Stream, 2> queues_{create_stream(), create_stream()};
  Event handover_ = create_event();
  Stopwatch since_asked_;
  std::atomic<uint64_t> awaited_ = 0;
  WaitingStreams waiting_streams_{[this] { return gates().produced < awaited_; }};
};

}  // namespace

std::shared_ptr<Copier> make_cuda_copier(size_t slot_bytes, bool for_peers) {
  return make_in_context<CudaCopier>(slot_bytes, for_peers);
}

}  // namespace unisono::impl
