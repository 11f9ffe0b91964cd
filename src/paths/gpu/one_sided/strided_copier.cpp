#include "paths/gpu/one_sided/strided_copier.h"

#include <utility>

namespace unisono::impl {
namespace {

// Returns how many there are.
uint64_t number_tiles(std::span<StridedCopy> copies) {
  uint64_t tiles = 0;
  for (StridedCopy& copy : copies)
    copy.first_tile = std::exchange(tiles, tiles + divide_up(copy.count, StridedCopy::kUnitsPerTile));
  return tiles;
}

bool is_one_run(const StridedCopy& copy) {
  return copy.cast == StridedCopy::Cast::none && copy.axis_count == 1 && copy.first == 0 &&
         copy.axes[0].from_step == copy.unit && copy.axes[0].to_step == copy.unit;
}

}  // namespace

// A copy engine needs no turn of the process on the GPU, as a kernel does.
void CudaStridedCopier::run(std::span<const StridedCopy> copies) {
  const ContextScope scope(context_);
  if (copies.size() == 1 && is_one_run(copies[0])) {
    copy_on(own_->stream.get(), copies[0].to, copies[0].from, copies[0].count * copies[0].unit);
    return finish();
  }
  while (!copies.empty()) {
    const std::span table(pinned().table.data(), std::min(copies.size(), pinned().table.size()));
    std::ranges::copy(copies.first(table.size()), table.begin());
    own_->kernels->copy_strided(own_->mapped.on_device(table[0]), table.size(), number_tiles(table),
                                own_->stream.get());
    finish();
    copies = copies.subspan(table.size());
  }
}

void CudaStridedCopier::keep(std::vector<StridedCopy> copies) {
  const ContextScope scope(context_);
  kept_count_ = copies.size();
  kept_tiles_ = number_tiles(copies);
  if (copies.empty()) return;
  const size_t bytes = std::span(copies).size_bytes();
  own_->kept = allocate_device_memory(bytes);
  copy_on(own_->stream.get(), address_of(own_->kept.get()), address_of(copies.data()), bytes);
  finish();
}

void CudaStridedCopier::start_kept() {
  if (kept_count_ == 0) return;
  const ContextScope scope(context_);
  own_->kernels->copy_strided(address_of(own_->kept.get()), kept_count_, kept_tiles_, own_->stream.get());
}

void CudaStridedCopier::finish() {
  const ContextScope scope(context_);
  check(driver().cuStreamSynchronize(own_->stream.get()), "complete the copies");
}

}  // namespace unisono::impl
