// A process group's life: who is in it, the groups that come from it, and its memory.
//
// Ranks always meet over PyTorch's store. The program names the members, so neither the old communicator nor a majority
// is needed, and a rank that is left out may be dead, stuck or well.
#pragma once

#include <ATen/EmptyTensor.h>

#include <random>

#include "allocator.h"
#include "calls.h"
#include "window.h"

// The library of this package has it, outside of its public headers.
extern "C" uint64_t unisono_private_device_bytes(const unisono_comm* comm);

namespace unisono::pytorch {

class Backend final : public Calls {
 public:
  using Pointer = c10::intrusive_ptr<c10d::Backend>;

  // One that is `reconfigurable` meets nobody until it is reconfigured.
  Backend(StorePointer store, int rank, int size, c10::intrusive_ptr<GroupOptions> options, std::string alias,
          bool reconfigurable = false, bool looks_for_failures = false)
      : Calls(rank, size, std::move(options), std::move(alias)), store_(std::move(store)) {
    stops_streams = !reconfigurable && !looks_for_failures;
    if (!reconfigurable) settle_in(store_, this->options()->timeout);
  }

  [[nodiscard]] bool supportsSplitting() const override { return true; }

  Pointer split(const StorePointer& store, const std::vector<int>& ranks,
                const c10::intrusive_ptr<Options>& given) override {
    if (std::ranges::find(ranks, rank_) == ranks.end()) return nullptr;
    return make_part(store, ranks, given->timeout, given->group_name);
  }

  Pointer merge(const StorePointer& store, const c10::intrusive_ptr<Options>& given, const int& rank,
                const int& size) override {
    return c10::make_intrusive<Backend>(store, rank, size,
                                        c10::make_intrusive<GroupOptions>(given->timeout, given->group_name), alias());
  }

  [[nodiscard]] bool supportsShrinking() const override { return true; }

  Pointer shrink(const std::vector<int64_t>& excluded, int flags, const c10::intrusive_ptr<Options>& given) override {
    constexpr int kShrinkAbort = 1;
    const std::set<int64_t> gone(excluded.begin(), excluded.end());
    for (const int64_t rank : gone) {
      TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "unisono: there is no rank ", rank, " to exclude");
      TORCH_CHECK_VALUE(rank != rank_, "unisono: rank ", rank, " is excluded, and so must not call shrink");
    }
    TORCH_CHECK(home_, "unisono: the process group has no ranks until it is reconfigured");
    std::vector<int> survivors;
    for (int rank = 0; rank < size_; ++rank) {
      if (!gone.contains(rank)) survivors.push_back(rank);
    }
    if ((flags & kShrinkAbort) != 0) leave(Absence::shrunk);
    return make_part(part_of(home_, "without " + c10::Join(",", gone)), survivors,
                     given ? given->timeout : options()->timeout, options()->group_name);
  }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  [[nodiscard]] bool supportsReconfigure() const override { return true; }
  [[nodiscard]] c10d::ReconfigureHandle get_reconfigure_handle() const override { return handle_; }

  WorkPointer reconfigure(const c10d::ReconfigureOptions& given) override {
    std::vector<std::string> handles =
        std::visit([](const auto& all) { return std::vector<std::string>(all.begin(), all.end()); }, given.handles);
    const std::set<std::string> sorted(handles.begin(), handles.end());
    TORCH_CHECK(sorted.size() == handles.size(), "unisono: the handles must be unique");
    if (given.handles.index() == 0) handles.assign(sorted.begin(), sorted.end());
    for (const std::string& handle : handles)
      TORCH_CHECK(handle.starts_with("unisono:"), "unisono: \"", handle, "\" is not a handle of this backend");
    TORCH_CHECK(sorted.contains(handle_), "unisono: this rank's handle is not among the ", handles.size(), " given");
    TORCH_CHECK(uuids_.insert(given.uuid).second, "unisono: the uuid ", given.uuid,
                " was already used. Give each reconfiguration a new one.");

    leave(Absence::unconfigured);
    rank_ = int(std::ranges::find(handles, handle_) - handles.begin());
    size_ = int(handles.size());
    // With the members in the name, ranks that disagree on them cannot form a group.
    settle_in(part_of(store_, c10::str("reconfigured/", given.uuid, '/', c10::sha1(c10::Join(",", handles)).str())),
              given.timeout.value_or(options()->timeout));
    return finished_work(c10d::OpType::UNKNOWN);
  }
#endif

#ifdef C10D_BACKEND_HAS_WINDOW
  [[nodiscard]] bool supportsWindow() const override { return true; }

  c10::intrusive_ptr<c10d::Window> new_window(const std::optional<at::Tensor>& tensor) override {
    const auto window = c10::make_intrusive<Window>(c10::intrusive_ptr<Group>::unsafe_reclaim_from_nonowning(this));
    if (tensor) window->tensor_register(*tensor, true);
    return window;
  }
#endif

  // NOLINTBEGIN(modernize-use-override): newer PyTorch has these.

  // Ending the communicator frees all that it holds, on the GPU too.
  void suspend() {
    if (is_absent(Absence::suspended)) return;
    c10d::BarrierOptions blocking;
    blocking.asyncOp = false;
    TORCH_CHECK(!has_messages_in_flight(),
                "unisono: the process group cannot be suspended while messages are in flight");
    barrier(blocking)->wait();
    leave(Absence::suspended);
    SharedAllocator::of_this_process().empty_cache();
  }

  void resume() {
    if (!is_absent(Absence::suspended)) return static_cast<void>(communicator());
    join(*home_, options()->timeout);
  }

  std::unordered_map<std::string, uint64_t> getMemoryStats() {
    const auto [allocated, cached] = SharedAllocator::of_this_process().usage();
    const std::shared_ptr<WatchedCommunicator> comm = communicator_if_any();
    return {{"allocated", allocated},
            {"cached", cached},
            {"gpu", comm ? unisono_private_device_bytes(comm->get()) : 0},
            {"suspended", is_absent(Absence::suspended) ? 1 : 0}};
  }

  // NOLINTEND(modernize-use-override)

  // Only the CPU has no index. On a GPU, peers map the memory of PyTorch's own allocator.
  bool supportsTensorAlloc(c10::DeviceIndex index) override { return index < 0; }

  std::shared_ptr<c10::Allocator> getMemAllocator() override {
    return {std::shared_ptr<void>(), &SharedAllocator::of_this_process()};
  }

  at::Tensor allocateTensor(long count, at::TensorOptions given) override {
    if (!given.device().is_cpu()) return at::empty({count}, given);
    return at::detail::empty_generic({count}, &SharedAllocator::of_this_process(),
                                     c10::DispatchKeySet(c10::DispatchKey::CPU), given.dtype().toScalarType(),
                                     std::nullopt);
  }

 private:
  void settle_in(StorePointer home, Milliseconds timeout) {
    home_ = std::move(home);
    join(*home_, timeout);
  }

  // This rank is among `ranks`.
  [[nodiscard]] Pointer make_part(const StorePointer& store, const std::vector<int>& ranks, Milliseconds timeout,
                                  const std::string& name) const {
    const auto own = c10::make_intrusive<GroupOptions>(timeout, name);
    const std::vector<uint64_t>& global = options()->global_ranks_in_group;
    for (const int rank : ranks)
      own->global_ranks_in_group.push_back(size_t(rank) < global.size() ? global[rank] : rank);
    return c10::make_intrusive<Backend>(store, int(std::ranges::find(ranks, rank_) - ranks.begin()), int(ranks.size()),
                                        own, alias());
  }

  StorePointer store_;
  StorePointer home_;  // The part of it in which the present members met.

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  // Handles sort by the rank that each began with.
  static std::string make_handle(int rank) {
    std::random_device random;
    return c10::str("unisono:", std::to_string(1'000'000'000 + rank).substr(1), ':', random(), '-', random());
  }

  std::string handle_ = make_handle(rank_);
  std::set<int64_t> uuids_;
#endif
};

}  // namespace unisono::pytorch
