#include "paths/gpu/stream_flags.h"

namespace unisono::impl {

MappedPages::MappedPages(Pages pages, size_t bytes, const void* original) : pages_(std::move(pages)) {
  check(driver().cuMemHostRegister(pages_.get(), bytes, CU_MEMHOSTREGISTER_DEVICEMAP), "pin host memory");
  registration_.reset(pages_.get());
  check(driver().cuMemHostGetDevicePointer(&shift_, pages_.get(), 0), "map host memory");
  shift_ -= address_of(original != nullptr ? original : pages_.get());
}

StreamFlags& StreamFlags::write(const std::atomic<uint32_t>& word, uint32_t value) {
  auto& step = batch_.emplace_back().writeValue;
  step = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, .address = pages_.on_device(word)};
  step.value = value;
  return *this;
}

StreamFlags& StreamFlags::write(const std::atomic<uint64_t>& word, uint64_t value) {
  auto& step = batch_.emplace_back().writeValue;
  step = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64, .address = pages_.on_device(word)};
  step.value64 = value;
  return *this;
}

StreamFlags& StreamFlags::add_wait(CUdeviceptr address, uint64_t value, unsigned comparison) {
  auto& step = batch_.emplace_back().waitValue;
  step = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64, .address = address, .flags = comparison};
  step.value64 = value;
  return *this;
}

StreamFlags& StreamFlags::wait(const FlagPage::Flag& flag, uint32_t bits) {
  return add_wait(pages_.on_device(flag), bits | uint64_t{1} << 32, CU_STREAM_WAIT_VALUE_AND);
}

StreamFlags& StreamFlags::wait_for_at_least(const std::atomic<uint64_t>& word, uint64_t value) {
  return add_wait(pages_.on_device(word), value, CU_STREAM_WAIT_VALUE_GEQ);
}

void StreamFlags::enqueue(CUstream stream) {
  if (batch_.empty()) return;
  check(driver().cuStreamBatchMemOp(stream, batch_.size(), batch_.data(), 0), "enqueue stream flags");
  batch_.clear();
}

}  // namespace unisono::impl
