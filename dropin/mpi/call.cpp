#include "mpi/call.h"

#include "cuda.h"

namespace unisono::dropin {

bool Call::cuda_is_started() { return cuda::driver() != nullptr; }

Bytes Call::bytes_of(const TypedBuffer& buffer, Use use, bool varied) {
  const ptrdiff_t begin = varied ? buffer.span().begin : 0;
  Bytes bytes{buffer.at(begin), buffer.block_bytes(0)};
  if (varied) {
    const size_t blocks = buffer.blocks();
    size_t* const arrays = std::pmr::polymorphic_allocator<size_t>(&arrays_).allocate(2 * blocks);
    bytes.counts = {arrays, blocks};
    bytes.offsets = {arrays + blocks, blocks};
  }
  for (size_t block = 0, end = 0; block < bytes.counts.size();
       end = bytes.offsets[block] + bytes.counts[block], ++block) {
    bytes.counts[block] = buffer.block_bytes(int(block));
    const bool keeps_place = buffer.is_dense() && bytes.counts[block] != 0;
    bytes.offsets[block] = keeps_place ? buffer.offset(int(block)) - begin : end;
  }
  if (buffer.is_dense()) return bytes;

  const auto packed = std::make_shared<std::vector<std::byte>>(buffer.packed_bytes());
  if (use != Use::written) buffer.pack(packed->data());
  TypedBuffer kept = buffer;
  kept.retain();
  afterwards([kept, packed, use] {
    if (use != Use::read) kept.unpack(packed->data());
  });
  bytes.data = packed->data();
  return bytes;
}

void* Call::stage(TypedBuffer buffer, Use use) {
  if (!buffer.is_on_device()) return buffer.at(0);
  buffer.retain();
  const TypedBuffer mirror = buffer.mirror();
  afterwards([buffer, mirror, use] {
    if (use == Use::read) return;
    std::vector<std::byte> packed(buffer.packed_bytes());
    mirror.pack(packed.data());
    buffer.unpack(packed.data());
  });
  return mirror.at(0);
}

void Call::track_underneath() {
  if (!epilogue_.empty()) *request_ = track(comm_, *request_, std::move(epilogue_));
}

}  // namespace unisono::dropin
