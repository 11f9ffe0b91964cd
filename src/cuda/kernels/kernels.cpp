#include "cuda/kernels/kernels.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/weak_cache.h"
#include "reduce/operators.h"

// The build compiles device_code.cu and embeds it under this name.
extern "C" const unsigned char unisono_kernel_image;

namespace unisono::impl {
namespace {

int count_tasks(Pattern pattern, int ranks) {
  switch (pattern) {
    case Pattern::all_reduce:
    case Pattern::broadcast:
    case Pattern::scan:
    case Pattern::exscan: return 1;
    case Pattern::all_to_all:
    case Pattern::trades: return ranks * (ranks + 1) / 2;
    default: return ranks;
  }
}

uint64_t common_alignment(const KernelArguments& arguments, std::span<const DeviceTransfer> transfers = {}) {
  // The vector loops know nothing of partial results and factors.
  uint64_t bits = arguments.wide_inputs != 0 || arguments.wide_output || arguments.scaled ? 4 : kVectorBytes;
  for (int rank = 0; rank < arguments.ranks; ++rank) {
    bits |= arguments.in[rank].address | arguments.out[rank].address;
    if (arguments.pattern != Pattern::copies) bits |= arguments.in[rank].stride | arguments.out[rank].stride;
  }
  for (const DeviceTransfer& transfer : transfers) bits |= transfer.bytes != 0 ? transfer.from | transfer.to : 0;
  return bits & -bits;
}

void launch_grid(CUfunction function, size_t blocks, int tasks, int threads, KernelArguments& arguments,
                 CUstream stream) {
  void* parameters = &arguments;
  check(driver().cuLaunchKernel(function, blocks, tasks, 1, threads, 1, 1, 0, stream, &parameters, nullptr),
        "launch a kernel");
}

}  // namespace

Pattern pattern_of(Collective collective) {
  switch (collective) {
    case Collective::reduce:
    case Collective::all_reduce: return Pattern::all_reduce;
    case Collective::reduce_scatter: return Pattern::reduce_scatter;
    case Collective::broadcast: return Pattern::broadcast;
    case Collective::gather:
    case Collective::all_gather: return Pattern::all_gather;
    case Collective::all_to_all: return Pattern::all_to_all;
    case Collective::scan: return Pattern::scan;
    case Collective::exscan: return Pattern::exscan;
    case Collective::reduce_scatterv: return Pattern::reduce_scatterv;
    case Collective::all_gatherv:
    case Collective::all_to_allv: return Pattern::trades;
    case Collective::scatter:
    case Collective::scatterv:
    case Collective::gatherv: return Pattern::trades_with_root;
    default: fail(UNISONO_INTERNAL_ERROR, "{} has no kernel", info(collective).name);
  }
}

void write_table(std::byte* table, const KernelArguments& arguments, std::span<const Factor> factors,
                 std::span<const DeviceTransfer> transfers) {
  const auto append = [&](const auto& values) { table = std::ranges::copy(std::as_bytes(values), table).out; };
  const Operands operands{common_alignment(arguments, transfers), arguments.bytes, arguments.counter, arguments.count};
  append(std::span(&operands, 1));
  append(std::span(arguments.in).first(arguments.ranks));
  append(std::span(arguments.out).first(arguments.ranks));
  append(factors);
  append(transfers);
}

void read_table(const std::byte* table, KernelArguments& arguments) {
  const TableLayout layout(arguments.ranks, false, Pattern::copies);
  static_cast<Operands&>(arguments) = *reinterpret_cast<const Operands*>(table);
  std::memcpy(arguments.in, table + layout.inputs, layout.outputs - layout.inputs);
  std::memcpy(arguments.out, table + layout.outputs, layout.outputs - layout.inputs);
}

Kernels::Kernels(CUdevice device) {
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, &unisono_kernel_image), "load Unisono's kernels");
  module_.reset(module);
  check(driver().cuDeviceGetAttribute(&resident_blocks_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
        "count the multiprocessors");
  resident_blocks_ *= kBlocksPerMultiprocessor;
  move_ = load("unisono_move");
  copy_strided_ = load("unisono_copy_strided");
  compare_tokens_ = load("unisono_compare_tokens");
  trap_ = load("unisono_trap");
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

std::shared_ptr<const uint32_t> Kernels::take_lane() const {
  std::unique_lock lock(lanes_mutex_);
  if (free_lanes_.empty() && lanes_made_ == kKernelLanes)
    fail(UNISONO_UNSUPPORTED, "a context can have at most {} communicators and enqueued receives", kKernelLanes);
  if (free_lanes_.empty()) free_lanes_.push_back(lanes_made_++);
  const uint32_t lane = free_lanes_.back();
  free_lanes_.pop_back();
  lock.unlock();
  return {new uint32_t(lane), [self = shared_from_this()](const uint32_t* own) {
            const std::scoped_lock own_lock(self->lanes_mutex_);
            self->free_lanes_.push_back(*std::unique_ptr<const uint32_t>(own));
          }};
}

void Kernels::run(const Call& call, KernelArguments& arguments, CUstream stream) const {
  arguments.root = call.root;
  arguments.divisor = arguments.ranks;
  const unisono_op op = arguments.scales_each ? UNISONO_PRODUCT : call.op;
  launch(info(call.collective).reduces ? reduction(call.type, op) : move_, pattern_of(call.collective), arguments,
         stream);
}

void Kernels::reduce(unisono_type type, unisono_op op, KernelArguments& arguments, CUstream stream) const {
  launch(reduction(type, op), Pattern::all_reduce, arguments, stream);
}

void Kernels::copy(KernelArguments& arguments, CUstream stream) const {
  launch(move_, Pattern::copies, arguments, stream);
}

void Kernels::copy_strided(CUdeviceptr table, size_t count, uint64_t tiles, CUstream stream) const {
  KernelArguments arguments{};
  arguments.table = table;
  arguments.count = count;
  arguments.bytes = tiles;
  launch_grid(copy_strided_, std::min<size_t>(tiles, resident_blocks_), 1, kThreadsPerBlock, arguments, stream);
}

void Kernels::compare_tokens(KernelArguments& arguments, CUstream stream) const {
  launch_grid(compare_tokens_, 1, 1, kMostGpuRanks, arguments, stream);
}

void Kernels::trap_if(CUdeviceptr word, CUstream stream) const {
  KernelArguments arguments{};
  arguments.cancelled = word;
  launch_grid(trap_, 1, 1, 1, arguments, stream);
}

void Kernels::launch(CUfunction function, Pattern pattern, KernelArguments& arguments, CUstream stream) const {
  // A shorter kernel is over within a few milliseconds, even on managed memory, and would feel the report.
  constexpr size_t kLeastLongBytes = 32 * kMiB;
  const int tasks = count_tasks(pattern, arguments.ranks);
  arguments.pattern = pattern;
  arguments.alignment = arguments.table != 0 ? kVectorBytes : common_alignment(arguments);
  arguments.may_take_long = arguments.bytes * tasks * arguments.ranks >= kLeastLongBytes;
  // One wave of blocks, which loop: a second, partial wave would leave most of the GPU idle.
  const size_t useful = divide_up(arguments.bytes, size_t{kThreadsPerBlock} * arguments.alignment);
  launch_grid(function, std::min<size_t>(useful, std::max(1, resident_blocks_ / tasks)), tasks, kThreadsPerBlock,
              arguments, stream);
}

}  // namespace unisono::impl
