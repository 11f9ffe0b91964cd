#include "paths/gpu/party.h"

namespace unisono::impl {
namespace {

template <class SomeCall>
auto arrays_of(SomeCall& call) {
  return std::array{&call.in_blocks.counts, &call.in_blocks.offsets, &call.out_blocks.counts, &call.out_blocks.offsets};
}

}  // namespace

const size_t* PartyPost::array(size_t which, int ranks) const {
  if (!has_array.at(which)) return nullptr;
  const auto* const first = reinterpret_cast<const size_t*>(reinterpret_cast<const std::byte*>(this) + kRoom);
  return first + std::count(has_array.begin(), has_array.begin() + which, true) * ranks;
}

void describe_party(PartyPost& post, const Call& call, int ranks) {
  post.count = call.count;
  post.in_place = call.in_place;
  if (call.custom != nullptr) post.factor = call.custom->factor;
  for (size_t which = 0; const size_t* const* array : arrays_of(call)) {
    post.has_array.at(which) = *array != nullptr;
    if (*array != nullptr) std::copy_n(*array, ranks, const_cast<size_t*>(post.array(which, ranks)));
    ++which;
  }
}

bool Party::receive(const Call& own, const PartyPost& post, PeerMemory& peers, int rank) {
  const std::optional<CUdeviceptr> in = peers.resolve(post.buffers[0], rank);
  const std::optional<CUdeviceptr> out = peers.resolve(post.buffers[1], rank);
  if (!in || !out) return false;
  call = own;
  call.count = post.count;
  call.in = pointer_to(*in);
  call.out = pointer_to(*out);
  return true;
}

void Party::prepare_for_plan(const PartyPost& post, int ranks, int blocks) {
  if (call.collective == Collective::broadcast) {
    call.in = call.out = pointer_to(address_of(call.in) | address_of(call.out));
    bounced.fill(bounced[0] || bounced[1]);
  }
  // Through bounce buffers, input and output are apart after all.
  call.in_place = post.in_place && call.in == call.out;
  factor = post.factor;
  arrays.clear();
  arrays.reserve(post.has_array.size() * ranks);
  for (size_t which = 0; const size_t** array : arrays_of(call)) {
    const size_t* const posted = post.array(which++, ranks);
    *array = posted != nullptr ? &*arrays.insert(arrays.end(), posted, posted + ranks) : nullptr;
  }
  geometry.prepare(call, ranks, blocks, call.element_size());
}

CUdeviceptr Party::address(const Slice& slice, size_t first, size_t piece) const {
  const bool is_input = slice.buffer == Buffer::input;
  const CUdeviceptr base = address_of(is_input ? call.in : call.out);
  if (!bounced[is_input ? 0 : 1]) return base + geometry.chunk(slice, first, piece).offset;
  return base + (geometry.block_count(slice.buffer) > 1 ? slice.block * piece * call.element_size() : 0);
}

}  // namespace unisono::impl
