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

Pipeline::Pipeline(const Call& call, int rank, int ranks, size_t longest, size_t chunk_bytes,
                   std::shared_ptr<Copier> copier)
    : call_(call),
      rank_(rank),
      copier_(std::move(copier)),
      chunk_items_(chunk_bytes / call.item_size()),
      chunks_(std::max<size_t>(1, divide_up(longest * call.element_size(), chunk_items_ * call.item_size()))) {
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
size_t Pipeline::for_each_block(Direction direction, uint64_t chunk, Visit visit) const {
  std::byte* const buffer = direction == Direction::to_host ? const_cast<std::byte*>(call_.in) : call_.out;
  size_t total = 0;
  for (int block = 0; block < block_count(direction); ++block) {
    const Geometry::Place place =
        geometry_.chunk({.buffer = buffer_of(direction), .block = block}, chunk * chunk_items_, chunk_items_);
    const size_t bytes = place.items * call_.item_size();
    if (bytes != 0) visit(buffer + place.offset, copier_->slot(direction, first_ + chunk) + total, bytes);
    total += bytes;
  }
  return total;
}

void Pipeline::enqueue(Direction direction, uint64_t chunk, bool may_be_early) {
  const bool outward = direction == Direction::to_host;
  const uint64_t count = first_ + chunk + 1;
  const uint64_t needed = outward ? count - std::min(count, Copier::kSlots) : count;
  if (may_be_early && copier_->gates().produced < needed) copier_->wait_until_produced(direction, needed);
  if (on_device(direction)) {
    for_each_block(direction, chunk, [&](std::byte* own, std::byte* slot, size_t bytes) {
      copier_->copy(direction, outward ? slot : own, outward ? own : slot, bytes);
    });
  }
  copier_->mark_copied(direction, count);
  if (!may_be_early) unconfirmed_[size_t(direction)] = count;
}

// Nothing is enqueued before what it depends on, so the two queues may share one in hardware.
void Pipeline::enqueue_step(uint64_t step, bool may_be_early) {
  if (step >= Copier::kSlots) enqueue(Direction::to_device, step - Copier::kSlots, may_be_early);
  if (step < chunks_) enqueue(Direction::to_host, step, may_be_early);
}

void Pipeline::enqueue_all(uint64_t first_chunk) {
  first_ = first_chunk;
  copier_->follow(call_.stream);
  for (uint64_t step = 0; step < chunks_ + Copier::kSlots; ++step) enqueue_step(step, true);
  copier_->lead(call_.stream);
}

Steps Pipeline::await_copied(Direction direction, uint64_t chunks, bool may_ask) {
  while (copier_->gates().copied[size_t(direction)] < chunks) {
    copier_->check(may_ask);
    co_yield Progress::stuck;
  }
}

Arguments Pipeline::describe_chunk(uint64_t chunk) {
  Arguments part = call_;
  part.in = copier_->slot(Direction::to_host, first_ + chunk);
  part.out = copier_->slot(Direction::to_device, first_ + chunk);
  if (call_.collective == Collective::broadcast) {
    part.in = part.out = copier_->slot(rank_ == call_.root ? Direction::to_host : Direction::to_device, first_ + chunk);
  }
  const size_t most = chunk_items_ * call_.item_size() / call_.element_size();
  const auto cut = [&](size_t count) { return std::min(most, count - std::min(count, chunk * most)); };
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

Steps Pipeline::run(std::optional<uint64_t> first_chunk, HostCall host_call, Counters& counters) {
  const bool enqueues = !first_chunk;
  first_ = enqueues ? reserve_chunks() : *first_chunk;
  if (enqueues) copier_->follow(call_.stream);
  for (uint64_t step = 0; enqueues && step < Copier::kSlots; ++step) enqueue_step(step, false);
  for (uint64_t chunk = 0; chunk < chunks_; ++chunk) {
    const uint64_t count = first_ + chunk + 1;
    co_await await_copied(Direction::to_host, count, enqueues);
    co_await await_copied(Direction::to_device, count - std::min(count, Copier::kSlots), enqueues);
    const size_t read = for_each_block(Direction::to_host, chunk, [&](std::byte* own, std::byte* slot, size_t bytes) {
      if (!on_device(Direction::to_host)) copy_plain(slot, own, bytes);
    });
    const Arguments part = describe_chunk(chunk);
    co_await host_call(part);
    const size_t written =
        for_each_block(Direction::to_device, chunk, [&](std::byte* own, std::byte* slot, size_t bytes) {
          if (!on_device(Direction::to_device)) copy_plain(own, slot, bytes);
        });
    counters.add(UNISONO_STAGED_BYTES, std::max(read, written));
    counters.add(UNISONO_DEVICE_TO_HOST_BYTES, on_device(Direction::to_host) ? read : 0);
    counters.add(UNISONO_HOST_TO_DEVICE_BYTES, on_device(Direction::to_device) ? written : 0);
    ++copier_->gates().produced;
    if (enqueues) enqueue_step(chunk + Copier::kSlots, false);
  }
  if (enqueues) co_await await_copied(Direction::to_device, first_ + chunks_, true);
}

}  // namespace unisono::impl
