#include "mpi/buffers.h"

#include <algorithm>
#include <climits>

#include "cuda.h"

namespace unisono::dropin {
namespace {

// MPI_Pack counts bytes in an int. A message to oneself has no such limit.
void convert_by_message(std::byte* run, int elements, MPI_Datatype type, std::byte* packed, size_t bytes, bool packs) {
  constexpr size_t kChunk = size_t{1} << 30;
  const std::array lengths{int(bytes / kChunk), int(bytes % kChunk)};
  const std::array places{MPI_Aint{0}, MPI_Aint(bytes / kChunk * kChunk)};
  std::array<MPI_Datatype, 2> parts{MPI_DATATYPE_NULL, MPI_PACKED};
  MPI_Datatype whole = MPI_DATATYPE_NULL;
  MPI_Comm alone = MPI_COMM_NULL;
  require(PMPI_Type_contiguous(kChunk, MPI_PACKED, parts.data()));
  require(PMPI_Type_create_struct(2, lengths.data(), places.data(), parts.data(), &whole));
  require(PMPI_Type_commit(&whole));
  require(PMPI_Comm_split(MPI_COMM_SELF, 0, 0, &alone));
  require(packs ? underneath.Sendrecv(run, elements, type, 0, 0, packed, 1, whole, 0, 0, alone, MPI_STATUS_IGNORE)
                : underneath.Sendrecv(packed, 1, whole, 0, 0, run, elements, type, 0, 0, alone, MPI_STATUS_IGNORE));
  require(PMPI_Comm_free(&alone));
  require(PMPI_Type_free(&whole));
  require(PMPI_Type_free(parts.data()));
}

void convert(std::byte* run, int elements, MPI_Datatype type, std::byte* packed, int bytes, bool packs) {
  int position = 0;
  if (run != nullptr) {
    return require(packs ? PMPI_Pack(run, elements, type, packed, bytes, &position, MPI_COMM_SELF)
                         : PMPI_Unpack(packed, bytes, &position, run, elements, type, MPI_COMM_SELF));
  }
  // MPICH refuses MPI_BOTTOM here, so the addresses are counted from another place.
  const MPI_Aint shift = -std::bit_cast<MPI_Aint>(packed);
  MPI_Datatype shifted = MPI_DATATYPE_NULL;
  require(PMPI_Type_create_hindexed_block(1, elements, &shift, type, &shifted));
  require(PMPI_Type_commit(&shifted));
  convert(packed, 1, shifted, packed, bytes, packs);
  require(PMPI_Type_free(&shifted));
}

void free_type(MPI_Datatype type) {
  int is_over = 0;
  PMPI_Finalized(&is_over);
  if (is_over == 0) PMPI_Type_free(&type);
}

}  // namespace

TypedBuffer::TypedBuffer(const void* address, MPI_Datatype type, MPI_Count count, int blocks)
    : address_(std::bit_cast<uintptr_t>(address)), type_(type), blocks_(blocks), count_(count) {
  if (count < 0) throw MpiError(MPI_ERR_COUNT);
  describe(count != 0);
}

TypedBuffer::TypedBuffer(const void* address, MPI_Datatype type, Integers counts, Integers places, int blocks)
    : address_(std::bit_cast<uintptr_t>(address)), type_(type), blocks_(blocks), counts_(counts), places_(places) {
  if (!counts || !places) throw BadArgument();
  int64_t all_bits = 0;
  for (int block = 0; block < blocks; ++block) all_bits |= counts[block];
  if (all_bits < 0) throw MpiError(MPI_ERR_COUNT);
  describe(all_bits != 0);
}

inline void TypedBuffer::describe(bool has_data) {
  if (!has_data) return;
  if (at(0) == MPI_IN_PLACE) throw BadArgument();
  shape_ = Shape(type_);
  if (address_ == 0 && shape_.size != 0 && span().begin == 0) throw MpiError(MPI_ERR_BUFFER);
}

size_t TypedBuffer::packed_bytes() const {
  size_t bytes = 0;
  for (int block = 0; block < blocks_; ++block) bytes += block_bytes(block);
  return bytes;
}

TypedBuffer::Span TypedBuffer::span() const {
  Span all{PTRDIFF_MAX, PTRDIFF_MIN};
  for (int block = 0; block < blocks_; ++block) {
    if (block_bytes(block) == 0) continue;
    const ptrdiff_t to_last = ptrdiff_t(count(block) - 1) * shape_.extent;
    all.begin = std::min<ptrdiff_t>(all.begin, offset(block) + shape_.first + std::min<ptrdiff_t>(to_last, 0));
    all.end =
        std::max<ptrdiff_t>(all.end, offset(block) + shape_.first + shape_.reach + std::max<ptrdiff_t>(to_last, 0));
  }
  return all.begin < all.end ? all : Span{0, 0};
}

// In locals, since the compiler must assume that each store may change the members.
std::byte* TypedBuffer::list_blocks(std::span<size_t> lengths, std::span<size_t> offsets) const {
  const auto [counts, places, size] = std::tuple(counts_, places_, shape_.size);
  ptrdiff_t lowest = PTRDIFF_MAX;
  for (size_t block = 0, end = 0; block < lengths.size(); ++block) {
    const size_t length = lengths[block] = counts[block] * size;
    if (length != 0) lowest = std::min<ptrdiff_t>(lowest, ptrdiff_t(end = places[block] * size));
    offsets[block] = end;
    end += length;
  }
  if (lowest == 0 || lowest == PTRDIFF_MAX) return at(0);
  for (size_t& offset : offsets) offset = std::max(ptrdiff_t(offset), lowest) - lowest;
  return at(lowest);
}

bool TypedBuffer::is_on_device() const {
  return cuda::driver() != nullptr && packed_bytes() != 0 && cuda::is_on_device(at(span().begin));
}

TypedBuffer TypedBuffer::mirror() const {
  const auto [begin, end] = span();
  TypedBuffer copy = *this;
  copy.memory_.reset(operator new(end - begin), [](void* memory) { operator delete(memory); });
  copy.address_ = std::bit_cast<uintptr_t>(copy.memory_.get()) - begin;
  return copy;
}

void TypedBuffer::copy_to(const TypedBuffer& other) const {
  const auto [begin, end] = span();
  cuda::copy(other.at(begin), at(begin), end - begin);
}

void TypedBuffer::retain() {
  if (counts_) {
    const auto arrays = std::make_shared<std::vector<int64_t>>();
    for (const Integers& array : {counts_, places_}) {
      for (int block = 0; block < blocks_; ++block) arrays->push_back(array[block]);
    }
    counts_ = arrays->data();
    places_ = arrays->data() + blocks_;
    retained_arrays_ = arrays;
  }
  if (is_dense() || shape_.is_padded) return;
  // MPI_Type_dup would run the program's copy callbacks.
  require(PMPI_Type_create_resized(type_, 0, shape_.extent, &type_));
  require(PMPI_Type_commit(&type_));
  retained_type_.reset(static_cast<MPI_Datatype*>(nullptr),
                       [type = type_](MPI_Datatype* /*nothing*/) { free_type(type); });
}

// Calls visit(address, elements, offset in the packed bytes), for runs that MPI's int can measure if one element fits.
template <class Visit>
void TypedBuffer::for_each_run(const Visit& visit) const {
  const size_t most = std::max<size_t>(1, INT_MAX / std::max<size_t>(1, shape_.size));
  for (size_t packed = 0, block = 0; block < size_t(blocks_); ++block) {
    for (size_t done = 0; done < count(int(block)) && shape_.size != 0; done += most) {
      const size_t elements = std::min(most, count(int(block)) - done);
      visit(at(offset(int(block)) + ptrdiff_t(done) * shape_.extent), elements, packed);
      packed += elements * shape_.size;
    }
  }
}

void TypedBuffer::transfer_run(std::byte* run, size_t elements, std::byte* packed, bool packs) const {
  const size_t bytes = elements * shape_.size;
  if (is_dense()) return packs ? cuda::copy(packed, run, bytes) : cuda::copy(run, packed, bytes);
  if (shape_.is_padded) {
    for (const std::byte* const end = packed + bytes; packed != end; packed += shape_.size, run += shape_.extent)
      std::memcpy(packs ? packed : run, packs ? run : packed, shape_.size);
  } else if (bytes > INT_MAX) {
    convert_by_message(run, int(elements), type_, packed, bytes, packs);
  } else {
    convert(run, int(elements), type_, packed, int(bytes), packs);
  }
}

// On the GPU, the gaps are read and written back.
void TypedBuffer::transfer(std::byte* packed, bool packs) const {
  if (!is_dense() && is_on_device()) {
    const TypedBuffer on_host = mirror();
    copy_to(on_host);
    on_host.transfer(packed, packs);
    if (!packs) on_host.copy_to(*this);
    return;
  }
  for_each_run(
      [&](std::byte* run, size_t elements, size_t done) { transfer_run(run, elements, packed + done, packs); });
}

void TypedBuffer::pack(std::byte* to) const { transfer(to, true); }
void TypedBuffer::unpack(const std::byte* from) const { transfer(const_cast<std::byte*>(from), false); }

}  // namespace unisono::dropin
