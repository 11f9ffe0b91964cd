#pragma once

#include "paths/cuda/driver.h"
#include "paths/cuda/flag_page.h"

namespace unisono::impl {

// A delegate's stream operations on the FlagPage. Processes are numbered from the leader's, which is 0.
class StreamFlags {
 public:
  StreamFlags(FlagPage& page, int process, int processes);

  [[nodiscard]] CUdeviceptr cancelled_word() const { return address_ + offsetof(FlagPage, cancelled); }

  // A round, for a follower:
  void signal_and_wait(CUstream stream);
  // And for the leader, around its kernel:
  void wait_for_followers(CUstream stream);
  void release_followers(CUstream stream);

  // The processes whose streams have not reached the round that the GPU is at.
  [[nodiscard]] std::vector<int> late_processes() const;

 private:
  [[nodiscard]] CUstreamBatchMemOpParams write(const FlagPage::Flag& flag) const;
  [[nodiscard]] CUstreamBatchMemOpParams wait(const FlagPage::Flag& flag) const;
  [[nodiscard]] CUdeviceptr on_device(const FlagPage::Flag& flag) const;
  void enqueue(CUstream stream);

  FlagPage& page_;
  int process_;
  int processes_;
  HostRegistration registration_;
  CUdeviceptr address_ = 0;
  uint32_t phase_ = 1;
  std::vector<CUstreamBatchMemOpParams> batch_;
};

}  // namespace unisono::impl
