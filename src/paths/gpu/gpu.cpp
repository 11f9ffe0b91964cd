#include "paths/gpu/gpu.h"

#include <mutex>
#include <set>

#include "cuda/kernels/kernels.h"
#include "cuda/memory/allocation.h"
#include "cuda/nccl/nccl.h"
#include "reduce/combiner.h"

namespace unisono::impl {

namespace {

// Programs reduce locally in few contexts, so their kernels stay loaded.
const Kernels& kernels_for_good() {
  static std::mutex mutex;
  static auto& kept = *new std::set<std::shared_ptr<const Kernels>>;
  const std::scoped_lock lock(mutex);
  return **kept.insert(Kernels::of_current_context()).first;
}

void reduce_through_host(const Call& call, CUstream stream) {
  const size_t piece = std::max(call.item_size(), round_down(kMiB, call.item_size()));
  std::vector<std::byte> sides(2 * std::min(piece, call.block_bytes()));
  for (size_t done = 0; done < call.block_bytes(); done += piece) {
    Call part = call;
    part.in = sides.data();
    part.out = sides.data() + sides.size() / 2;
    part.count = std::min(piece, call.block_bytes() - done) / call.element_size();
    copy_on(stream, address_of(part.in), address_of(call.in + done), part.block_bytes());
    copy_on(stream, address_of(part.out), address_of(call.out + done), part.block_bytes());
    check(driver().cuStreamSynchronize(stream), "copy the operands");
    reduce_local(part);
    copy_on(stream, address_of(call.out + done), address_of(part.out), part.block_bytes());
    check(driver().cuStreamSynchronize(stream), "copy the result");
  }
}

}  // namespace

void reduce_local_on_gpu(const Call& call) {
  if (call.count == 0) return;
  const ContextScope scope(call.residence.context);
  auto* const stream = call.stream != nullptr ? static_cast<CUstream>(call.stream) : CU_STREAM_LEGACY;
  if (call.has_function() || !call.residence.reachable) {
    if (call.placement == Placement::cuda_graph)
      fail(UNISONO_UNSUPPORTED, "the call runs on the host, and cannot be captured");
    return reduce_through_host(call, stream);
  }
  const CUdeviceptr right = find_allocation(call.out).address;
  KernelArguments arguments{};
  arguments.ranks = arguments.divisor = 2;
  arguments.bytes = call.block_bytes();
  arguments.out[0] = {right, 0};
  arguments.in[0] = {find_allocation(call.in).address, 0};
  arguments.in[1] = {right, 0};
  kernels_for_good().reduce(call.type, call.op, arguments, stream);
  if (call.stream == nullptr) check(driver().cuStreamSynchronize(stream), "complete the reduction");
}

std::string describe_nccl(const Settings& settings) { return nccl_version(settings); }

std::string describe_gpus() {
  const auto version = [](int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); };
  std::string text = "built with " + version(CUDA_VERSION);
  try {
    int number = 0;
    check(driver().cuDriverGetVersion(&number), "get its version");
    text += ", driver " + version(number);
    check(driver().cuInit(0), "start");
    check(driver().cuDeviceGetCount(&number), "count the GPUs");
    for (CUdevice device = 0; device < number; ++device) {
      std::array<char, 128> name{};
      check(driver().cuDeviceGetName(name.data(), name.size(), device), "name a GPU");
      text += fmt::format("; GPU {}: {}", device, name.data());
    }
  } catch (const Error& error) {
    text += fmt::format("; no GPU ({})", error.what());
  }
  return text;
}

}  // namespace unisono::impl
