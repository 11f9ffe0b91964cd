#include "mpi/buffers.h"

#include <algorithm>
#include <climits>

#include "cuda.h"

namespace unisono::dropin {
namespace {

void require_count(int count) {
  if (count < 0) throw Error(UNISONO_INVALID_ARGUMENT, "unisono: a count is " + std::to_string(count));
}

}  // namespace

TypedBuffer::TypedBuffer(const void* address, MPI_Datatype type, int count, int blocks)
    : address_(std::bit_cast<uintptr_t>(address)), type_(type), blocks_(blocks), count_(count) {
  require_count(count);
  if (count != 0) shape_ = Shape(type);
}

TypedBuffer::TypedBuffer(const void* address, MPI_Datatype type, const int* counts, const int* places, int blocks)
    : TypedBuffer(address, type, 0, blocks) {
  if (counts == nullptr) throw Error(UNISONO_INVALID_ARGUMENT, "unisono: the array of counts is null");
  counts_ = counts;
  places_ = places;
  const auto [least, most] = std::ranges::minmax(std::span(counts, blocks));
  require_count(least);
  if (most != 0) shape_ = Shape(type);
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

bool TypedBuffer::is_on_device() const { return packed_bytes() != 0 && cuda::is_on_device(at(span().begin)); }

TypedBuffer TypedBuffer::mirror() const {
  const auto [begin, end] = span();
  const auto memory = std::make_shared<std::vector<std::byte>>(end - begin);
  cuda::copy(memory->data(), at(begin), memory->size());
  TypedBuffer copy = *this;
  copy.address_ = std::bit_cast<uintptr_t>(memory->data()) - begin;
  copy.memory_ = memory;
  return copy;
}

void TypedBuffer::retain() {
  if (counts_ != nullptr) {
    const auto arrays = std::make_shared<std::vector<int>>(counts_, counts_ + blocks_);
    if (places_ != nullptr) places_ = &*arrays->insert(arrays->end(), places_, places_ + blocks_);
    counts_ = arrays->data();
    retained_arrays_ = arrays;
  }
  if (is_dense()) return;
  require(PMPI_Type_dup(type_, &type_));
  retained_type_.reset(static_cast<MPI_Datatype*>(nullptr),
                       [type = type_](MPI_Datatype* /*nothing*/) mutable { PMPI_Type_free(&type); });
}

// Calls visit(address, elements, offset in the packed bytes, bytes), for runs that MPI's int can measure.
template <class Visit>
void TypedBuffer::for_each_run(const Visit& visit) const {
  const size_t most = std::max<size_t>(1, INT_MAX / std::max<size_t>(1, shape_.size));
  for (size_t packed = 0, block = 0; block < size_t(blocks_); ++block) {
    for (size_t done = 0; done < count(int(block)) && shape_.size != 0; done += most) {
      const size_t elements = std::min(most, count(int(block)) - done);
      visit(at(offset(int(block)) + ptrdiff_t(done) * shape_.extent), int(elements), packed, elements * shape_.size);
      packed += elements * shape_.size;
    }
  }
}

void TypedBuffer::pack(std::byte* to) const {
  if (!is_dense() && is_on_device()) return mirror().pack(to);
  for_each_run([&](const std::byte* run, int elements, size_t packed, size_t bytes) {
    int position = 0;
    is_dense() ? cuda::copy(to + packed, run, bytes)
               : require(PMPI_Pack(run, elements, type_, to + packed, int(bytes), &position, MPI_COMM_SELF));
  });
}

// On the GPU, the gaps are read and written back.
void TypedBuffer::unpack(const std::byte* from) const {
  if (!is_dense() && is_on_device()) {
    const TypedBuffer on_host = mirror();
    on_host.unpack(from);
    const auto [begin, end] = span();
    return cuda::copy(at(begin), on_host.at(begin), end - begin);
  }
  for_each_run([&](std::byte* run, int elements, size_t packed, size_t bytes) {
    int position = 0;
    is_dense() ? cuda::copy(run, from + packed, bytes)
               : require(PMPI_Unpack(from + packed, int(bytes), &position, run, elements, type_, MPI_COMM_SELF));
  });
}

}  // namespace unisono::dropin
