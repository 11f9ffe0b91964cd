#include "paths/staged/pipeline.h"

#include <thread>

#include "cpu/copies.h"

namespace unisono::impl {
namespace {

constexpr std::array kDirections{Direction::to_host, Direction::to_device};

constexpr Buffer buffer_of(Direction direction) {
  return direction == Direction::to_host ? Buffer::input : Buffer::output;
}

}  // namespace

Pipeline::Pipeline(const Call& call, int rank, int ranks, size_t longest, size_t window_bytes,
                   std::shared_ptr<Copier> copier)
    : call_(call),
      rank_(rank),
      copier_(std::move(copier)),
      window_items_(window_bytes / call.item_size()),
      windows_(std::max<size_t>(1, divide_up(longest * call.element_size(), window_items_ * call.item_size()))) {
  geometry_.prepare(call, ranks, 1, call.item_size());
}

Pipeline::~Pipeline() {
  const auto busy = [&](Direction direction) {
    return copier_->gates().copied[size_t(direction)] < unconfirmed_[size_t(direction)];
  };
  // Copies that take longer are behind the caller's own work.
  for (const Stopwatch stopwatch; std::ranges::any_of(kDirections, busy) && stopwatch.elapsed() < 250ms;) {
    std::this_thread::sleep_for(100us);
  }
}

// A broadcast's one buffer is only read on the root, and only written elsewhere.
int Pipeline::block_count(Direction direction) const {
  const bool unused =
      call_.collective == Collective::broadcast && (rank_ == call_.root) != (direction == Direction::to_host);
  return unused ? 0 : geometry_.block_count(buffer_of(direction));
}

bool Pipeline::on_device(Direction direction) const {
  return direction == Direction::to_host ? call_.residence.in_on_device : call_.residence.out_on_device;
}

template <class Visit>
size_t Pipeline::for_each_block(Direction direction, uint64_t window, Visit visit) const {
  std::byte* const buffer = direction == Direction::to_host ? const_cast<std::byte*>(call_.in) : call_.out;
  size_t total = 0;
  for (int block = 0; block < block_count(direction); ++block) {
    const Geometry::Place place =
        geometry_.window({.buffer = buffer_of(direction), .block = block}, window * window_items_, window_items_);
    const size_t bytes = place.items * call_.item_size();
    if (bytes != 0) visit(buffer + place.offset, copier_->slot(direction, first_ + window) + total, bytes);
    total += bytes;
  }
  return total;
}

void Pipeline::enqueue(Direction direction, uint64_t window, bool may_be_early) {
  const bool outward = direction == Direction::to_host;
  const uint64_t count = first_ + window + 1;
  const uint64_t needed = outward ? count - std::min(count, Copier::kSlots) : count;
  if (may_be_early && copier_->gates().produced < needed) copier_->wait_until_produced(direction, needed);
  if (on_device(direction)) {
    for_each_block(direction, window, [&](std::byte* own, std::byte* slot, size_t bytes) {
      copier_->copy(direction, outward ? slot : own, outward ? own : slot, bytes);
    });
  }
  copier_->mark_copied(direction, count);
  if (!may_be_early) unconfirmed_[size_t(direction)] = count;
}

// Nothing is enqueued before what it depends on, so the two queues may share one in hardware.
void Pipeline::enqueue_step(uint64_t step, bool may_be_early) {
  if (step >= Copier::kSlots) enqueue(Direction::to_device, step - Copier::kSlots, may_be_early);
  if (step < windows_) enqueue(Direction::to_host, step, may_be_early);
}

void Pipeline::enqueue_all(uint64_t first_window) {
  first_ = first_window;
  copier_->follow(call_.stream);
  for (uint64_t step = 0; step < windows_ + Copier::kSlots; ++step) enqueue_step(step, true);
  copier_->lead(call_.stream);
}

Steps Pipeline::await_copied(Direction direction, uint64_t windows, bool may_ask) {
  while (copier_->gates().copied[size_t(direction)] < windows) {
    copier_->check(may_ask);
    co_yield Progress::stuck;
  }
}

Arguments Pipeline::describe_window(uint64_t window) {
  Arguments part = call_;
  part.in = copier_->slot(Direction::to_host, first_ + window);
  part.out = copier_->slot(Direction::to_device, first_ + window);
  if (call_.collective == Collective::broadcast) {
    part.in = part.out =
        copier_->slot(rank_ == call_.root ? Direction::to_host : Direction::to_device, first_ + window);
  }
  const size_t most = window_items_ * call_.item_size() / call_.element_size();
  const auto cut = [&](size_t count) { return std::min(most, count - std::min(count, window * most)); };
  part.count = cut(call_.count);
  for (const Direction direction : kDirections) {
    Blocks& blocks = direction == Direction::to_host ? part.in_blocks : part.out_blocks;
    if (blocks.counts == nullptr) continue;
    std::vector<size_t>& counts = counts_[size_t(direction)];
    counts.resize(geometry_.ranks());
    std::transform(blocks.counts, blocks.counts + counts.size(), counts.begin(), cut);
    blocks = {counts.data()};
  }
  return part;
}

Steps Pipeline::run(std::optional<uint64_t> first_window, HostCall host_call, Counters& counters) {
  const bool enqueues = !first_window;
  first_ = enqueues ? reserve_windows() : *first_window;
  if (enqueues) copier_->follow(call_.stream);
  for (uint64_t step = 0; enqueues && step < Copier::kSlots; ++step) enqueue_step(step, false);
  for (uint64_t window = 0; window < windows_; ++window) {
    const uint64_t count = first_ + window + 1;
    co_await await_copied(Direction::to_host, count, enqueues);
    co_await await_copied(Direction::to_device, count - std::min(count, Copier::kSlots), enqueues);
    const size_t read = for_each_block(Direction::to_host, window, [&](std::byte* own, std::byte* slot, size_t bytes) {
      if (!on_device(Direction::to_host)) copy_plain(slot, own, bytes);
    });
    const Arguments part = describe_window(window);
    co_await host_call(part);
    const size_t written =
        for_each_block(Direction::to_device, window, [&](std::byte* own, std::byte* slot, size_t bytes) {
          if (!on_device(Direction::to_device)) copy_plain(own, slot, bytes);
        });
    counters.add(UNISONO_STAGED_BYTES, std::max(read, written));
    counters.add(UNISONO_DEVICE_TO_HOST_BYTES, on_device(Direction::to_host) ? read : 0);
    counters.add(UNISONO_HOST_TO_DEVICE_BYTES, on_device(Direction::to_device) ? written : 0);
    ++copier_->gates().produced;
    if (enqueues) enqueue_step(window + Copier::kSlots, false);
  }
  if (enqueues) co_await await_copied(Direction::to_device, first_ + windows_, true);
}

}  // namespace unisono::impl
