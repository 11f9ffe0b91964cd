#include "paths/cuda/stream_flags.h"

namespace unisono::impl {
namespace {

constexpr uint32_t kBothPhases = 0b11;
constexpr uint64_t kReleased = uint64_t{1} << 32;

}  // namespace

StreamFlags::StreamFlags(FlagPage& page, int process, int processes)
    : page_(page), process_(process), processes_(processes) {
  check(driver().cuMemHostRegister(&page, sizeof page, CU_MEMHOSTREGISTER_DEVICEMAP), "register the stream flags");
  registration_.reset(&page);
  check(driver().cuMemHostGetDevicePointer(&address_, &page, 0), "map the stream flags");
}

CUdeviceptr StreamFlags::on_device(const FlagPage::Flag& flag) const {
  return address_ + (address_of(&flag) - address_of(&page_));
}

CUstreamBatchMemOpParams StreamFlags::write(const FlagPage::Flag& flag) const {
  CUstreamBatchMemOpParams step{};
  step.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
  step.writeValue.address = on_device(flag);
  step.writeValue.value = phase_;
  return step;
}

CUstreamBatchMemOpParams StreamFlags::wait(const FlagPage::Flag& flag) const {
  CUstreamBatchMemOpParams step{};
  step.waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
  step.waitValue.address = on_device(flag);
  step.waitValue.value64 = phase_ | kReleased;
  step.waitValue.flags = CU_STREAM_WAIT_VALUE_AND;
  return step;
}

void StreamFlags::enqueue(CUstream stream) {
  if (batch_.empty()) return;
  const CUresult result = driver().cuStreamBatchMemOp(stream, batch_.size(), batch_.data(), 0);
  batch_.clear();
  check(result, "enqueue stream flags");
}

void StreamFlags::signal_and_wait(CUstream stream) {
  batch_.push_back(write(page_.ready[process_ - 1]));
  batch_.push_back(wait(page_.done));
  enqueue(stream);
  phase_ ^= kBothPhases;
}

void StreamFlags::wait_for_followers(CUstream stream) {
  for (int process = 1; process < processes_; ++process) batch_.push_back(wait(page_.ready[process - 1]));
  enqueue(stream);
}

void StreamFlags::release_followers(CUstream stream) {
  if (processes_ > 1) batch_.push_back(write(page_.done));
  enqueue(stream);
  phase_ ^= kBothPhases;
}

std::vector<int> StreamFlags::late_processes() const {
  std::vector<int> late;
  for (int process = 1; process < processes_; ++process) {
    if (page_.ready[process - 1].phase == page_.done.phase) late.push_back(process);
  }
  if (late.empty()) late.push_back(0);
  return late;
}

}  // namespace unisono::impl
