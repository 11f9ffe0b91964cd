#include "cuda/kernels/kernels.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/weak_cache.h"
#include "reduce/operators.h"

// The build compiles device_code.cu and embeds it under this name.
extern "C" const unsigned char unisono_kernel_image;

namespace unisono::impl {
namespace {

struct Shape {
  Pattern pattern;
  int tasks;
};

Shape shape_of(Collective collective, int ranks) {
  switch (collective) {
    case Collective::reduce:
    case Collective::all_reduce: return {Pattern::all_reduce, 1};
    case Collective::reduce_scatter: return {Pattern::reduce_scatter, ranks};
    case Collective::broadcast: return {Pattern::broadcast, 1};
    case Collective::gather:
    case Collective::all_gather: return {Pattern::all_gather, ranks};
    case Collective::all_to_all: return {Pattern::all_to_all, ranks * (ranks + 1) / 2};
    default: fail(UNISONO_INTERNAL_ERROR, "{} has no kernel", info(collective).name);
  }
}

uint32_t common_alignment(const KernelArguments& arguments) {
  // The vector loops know nothing of partial results and factors.
  uint64_t bits = arguments.wide_inputs != 0 || arguments.wide_output || arguments.scaled ? 4 : kVectorBytes;
  for (int rank = 0; rank < arguments.ranks; ++rank) {
    bits |= arguments.in[rank].address | arguments.out[rank].address;
    if (arguments.pattern != Pattern::copies) bits |= arguments.in[rank].stride | arguments.out[rank].stride;
  }
  return uint32_t(bits & -bits);
}

}  // namespace

Kernels::Kernels(CUdevice device) {
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, &unisono_kernel_image), "load Unisono's kernels");
  module_.reset(module);
  check(driver().cuDeviceGetAttribute(&resident_blocks_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
        "count the multiprocessors");
  resident_blocks_ *= kBlocksPerMultiprocessor;
  move_ = load("unisono_move");
  compare_tokens_ = load("unisono_compare_tokens");
  for (size_t type = 0; type < kTypes.size(); ++type) {
    std::string prefix = fmt::format("unisono_{}_", kTypes[type].name);
    for (char& letter : prefix) letter = letter >= 'a' && letter <= 'z' ? char(letter - 'a' + 'A') : letter;
    for (size_t op = 0; op < kOpNames.size(); ++op) {
      if (has_kernel(unisono_type(type), unisono_op(op))) reductions_[type][op] = load(prefix + std::to_string(op));
    }
  }
}

CUfunction Kernels::load(const std::string& name) const {
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module_.get(), name.c_str()), "find a kernel");
  int registers = 0;  // Asking for an attribute completes a lazy load.
  check(driver().cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function), "load a kernel");
  return function;
}

std::shared_ptr<const Kernels> Kernels::of_current_context() {
  static auto& loaded = *new WeakCache<uint64_t, const Kernels>;
  return loaded.find_or_make(ContextIdentity::current().id, [] {
    CUdevice device = 0;
    check(driver().cuCtxGetDevice(&device), "get the context's GPU");
    return make_in_context<Kernels>(device);
  });
}

CUfunction Kernels::reduction(unisono_type type, unisono_op op) const {
  const KernelKey key = kernel_key(type, op);
  return reductions_[key.type][key.op];
}

void Kernels::run(const Call& call, KernelArguments& arguments, CUstream stream) const {
  const Shape shape = shape_of(call.collective, arguments.ranks);
  arguments.root = call.root;
  arguments.divisor = arguments.ranks;
  launch(info(call.collective).reduces ? reduction(call.type, call.op) : move_, shape.pattern, shape.tasks, arguments,
         stream);
}

void Kernels::reduce(unisono_type type, unisono_op op, KernelArguments& arguments, CUstream stream) const {
  launch(reduction(type, op), Pattern::all_reduce, 1, arguments, stream);
}

void Kernels::copy(KernelArguments& arguments, CUstream stream) const {
  launch(move_, Pattern::copies, arguments.ranks, arguments, stream);
}

void Kernels::compare_tokens(KernelArguments& arguments, CUstream stream) const {
  void* parameters = &arguments;
  check(driver().cuLaunchKernel(compare_tokens_, 1, 1, 1, kMostGpuRanks, 1, 1, 0, stream, &parameters, nullptr),
        "launch a kernel");
}

void Kernels::launch(CUfunction function, Pattern pattern, int tasks, KernelArguments& arguments,
                     CUstream stream) const {
  arguments.pattern = pattern;
  arguments.alignment = common_alignment(arguments);
  // One wave of blocks, which loop: a second, partial wave would leave most of the GPU idle.
  const size_t useful = divide_up(arguments.bytes, size_t{kThreadsPerBlock} * arguments.alignment);
  const size_t blocks = std::min<size_t>(useful, std::max(1, resident_blocks_ / tasks));
  void* parameters = &arguments;
  check(driver().cuLaunchKernel(function, blocks, tasks, 1, kThreadsPerBlock, 1, 1, 0, stream, &parameters, nullptr),
        "launch a kernel");
}

}  // namespace unisono::impl
