#include "paths/gpu/stream_flags.h"

namespace unisono::impl {

MappedPages::MappedPages(Pages pages, size_t bytes, const void* original)
    : pages_(std::move(pages)),
      original_(original != nullptr ? static_cast<const std::byte*>(original) : pages_.get()) {
  check(driver().cuMemHostRegister(pages_.get(), bytes, CU_MEMHOSTREGISTER_DEVICEMAP), "pin host memory");
  registration_.reset(pages_.get());
  check(driver().cuMemHostGetDevicePointer(&shift_, pages_.get(), 0), "map host memory");
  shift_ -= address_of(original_);
}

// Waits and writes have one layout.
StreamFlags& StreamFlags::add(CUstreamBatchMemOpType operation, CUdeviceptr address, uint64_t value,
                              unsigned comparison) {
  constexpr size_t kUsualSteps = 12;
  if (batch_.empty()) batch_.reserve(kUsualSteps);
  auto& step = batch_.emplace_back().waitValue;
  step = {.operation = operation, .address = address, .flags = comparison};
  step.value64 = value;
  return *this;
}

StreamFlags& StreamFlags::write(const std::atomic<uint32_t>& word, uint32_t value) {
  return add(CU_STREAM_MEM_OP_WRITE_VALUE_32, pages_->on_device(word), value);
}

StreamFlags& StreamFlags::write(const std::atomic<uint64_t>& word, uint64_t value) {
  return add(CU_STREAM_MEM_OP_WRITE_VALUE_64, pages_->on_device(word), value);
}

StreamFlags& StreamFlags::count_to(const Counter& counter, uint64_t count) {
  if (uint32_t(count) == 0) return add(CU_STREAM_MEM_OP_WRITE_VALUE_64, pages_->on_device(counter), count);
  return add(CU_STREAM_MEM_OP_WRITE_VALUE_32, pages_->on_device(counter), uint32_t(count));
}

StreamFlags& StreamFlags::wait(const Flag& flag) {
  return add(CU_STREAM_MEM_OP_WAIT_VALUE_64, pages_->on_device(flag), UINT64_MAX, CU_STREAM_WAIT_VALUE_AND);
}

StreamFlags& StreamFlags::wait(const Counter& counter, uint64_t count) {
  if (counter.lets_pass(count)) return *this;
  return add(CU_STREAM_MEM_OP_WAIT_VALUE_64, pages_->on_device(counter), count, CU_STREAM_WAIT_VALUE_GEQ);
}

StreamFlags& StreamFlags::wait_for_at_least(const std::atomic<uint64_t>& word, uint64_t value) {
  return add(CU_STREAM_MEM_OP_WAIT_VALUE_64, pages_->on_device(word), value, CU_STREAM_WAIT_VALUE_GEQ);
}

StreamFlags& StreamFlags::wait_for_nonzero(const std::atomic<uint32_t>& word) {
  return add(CU_STREAM_MEM_OP_WAIT_VALUE_32, pages_->on_device(word), UINT32_MAX, CU_STREAM_WAIT_VALUE_AND);
}

void StreamFlags::enqueue(CUstream stream) {
  constexpr size_t kLongestBatch = 255;
  for (size_t done = 0; done < batch_.size(); done += kLongestBatch) {
    check(driver().cuStreamBatchMemOp(stream, std::min(kLongestBatch, batch_.size() - done), &batch_[done], 0),
          "enqueue stream flags");
  }
  batch_.clear();
}

}  // namespace unisono::impl
