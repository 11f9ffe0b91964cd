// Lets Intel's packaged benchmark, which is built for MPICH's ABI, run its collectives on Open MPI. Preloaded under the
// soname of Intel MPI, it takes that one's place. Translating a handle costs one look into an array.
//
// It has only what those runs use: no statuses, no MPI_IN_PLACE and no MPI_ANY_SOURCE.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

namespace {

// MPICH's handles are ints. The top two bits tell null, predefined and made ones apart, and the lowest byte numbers
// the predefined ones.
template <class Handle>
class Table {
 public:
  Table(uint32_t their_null, Handle null, std::initializer_list<std::pair<uint8_t, Handle>> predefined) noexcept
      : their_null_(their_null), null_(null) {
    for (const auto& [number, handle] : predefined) handles_[number] = handle;
  }

  [[nodiscard]] Handle find(uint32_t theirs) const {
    return theirs >= kMade ? handles_.at(theirs - kMade) : theirs == their_null_ ? null_ : handles_[uint8_t(theirs)];
  }
  uint32_t add(Handle handle) {
    if (handle == null_) return their_null_;
    const size_t free = std::find(handles_.begin() + kPredefined, handles_.end(), nullptr) - handles_.begin();
    handles_.at(free) = handle;
    return kMade + uint32_t(free);
  }
  void remove(uint32_t theirs) {
    if (theirs >= kMade) handles_.at(theirs - kMade) = nullptr;
  }

 private:
  static constexpr uint32_t kMade = 0x80000000;
  static constexpr size_t kPredefined = 256;

  uint32_t their_null_;
  Handle null_;
  std::array<Handle, 4096> handles_{};
};

template <class Handle>
std::nullptr_t table;
template <>
Table<MPI_Comm> table<MPI_Comm>{0x04000000, MPI_COMM_NULL, {{0, MPI_COMM_WORLD}, {1, MPI_COMM_SELF}}};
template <>
Table<MPI_Group> table<MPI_Group>{0x08000000, MPI_GROUP_NULL, {}};
template <>
Table<MPI_Datatype> table<MPI_Datatype>{
    0x0c000000, MPI_DATATYPE_NULL, {{1, MPI_CHAR}, {5, MPI_INT}, {10, MPI_FLOAT}, {11, MPI_DOUBLE}, {13, MPI_BYTE}}};
template <>
Table<MPI_Op> table<MPI_Op>{0x18000000, MPI_OP_NULL, {{1, MPI_MAX}, {2, MPI_MIN}, {3, MPI_SUM}}};
template <>
Table<MPI_Info> table<MPI_Info>{0x1c000000, MPI_INFO_NULL, {}};
template <>
Table<MPI_Request> table<MPI_Request>{0x2c000000, MPI_REQUEST_NULL, {}};

template <class T>
concept IsHandle = !std::is_null_pointer_v<decltype(table<T>)>;

// One argument on its way to a parameter of type T. With `Frees`, the function ends the handle that it is pointed to.
template <class T, bool Frees>
struct Argument {
  [[nodiscard]] T get() const { return given; }
  T given;
};

template <IsHandle Handle, bool Frees>
struct Argument<Handle, Frees> {
  [[nodiscard]] Handle get() const { return table<Handle>.find(given); }
  uint32_t given;
};

template <IsHandle Handle, bool Frees>
struct Argument<Handle*, Frees> {
  Handle* get() {
    if constexpr (Frees) own = table<Handle>.find(*given);
    return &own;
  }
  ~Argument() {
    if constexpr (Frees) table<Handle>.remove(*given);
    *given = table<Handle>.add(own);
  }
  uint32_t* given;
  Handle own{};
};

template <bool Frees>
struct Argument<MPI_Status*, Frees> {
  static MPI_Status* get() { return MPI_STATUS_IGNORE; }
  void* given;
};

using AnyFunction = void (*)();

template <auto Function, bool Frees, class Result, class... Parameters>
AnyFunction translation_of(Result (* /*function*/)(Parameters...)) {
  return reinterpret_cast<AnyFunction>(+[](decltype(Argument<Parameters, Frees>::given)... given) {
    return Function(Argument<Parameters, Frees>{given}.get()...);
  });
}

}  // namespace

// The loader asks the resolver for the function, whose parameters so need not be written out.
#define TRANSLATE_WITH(name, frees)                                                                   \
  extern "C" AnyFunction resolve_##name() { return translation_of<PMPI_##name, frees>(PMPI_##name); } \
  [[gnu::ifunc("resolve_" #name)]] void translated_##name() asm("MPI_" #name);
#define TRANSLATE(name) TRANSLATE_WITH(name, false)
#define TRANSLATE_BOTH(blocking, nonblocking) TRANSLATE(blocking) TRANSLATE(nonblocking)

TRANSLATE_BOTH(Allgather, Iallgather)
TRANSLATE_BOTH(Allgatherv, Iallgatherv)
TRANSLATE_BOTH(Allreduce, Iallreduce)
TRANSLATE_BOTH(Alltoall, Ialltoall)
TRANSLATE_BOTH(Alltoallv, Ialltoallv)
TRANSLATE_BOTH(Barrier, Ibarrier)
TRANSLATE_BOTH(Bcast, Ibcast)
TRANSLATE_BOTH(Gather, Igather)
TRANSLATE_BOTH(Gatherv, Igatherv)
TRANSLATE_BOTH(Reduce, Ireduce)
TRANSLATE_BOTH(Reduce_scatter, Ireduce_scatter)
TRANSLATE_BOTH(Scatter, Iscatter)
TRANSLATE_BOTH(Scatterv, Iscatterv)
TRANSLATE(Abort)
TRANSLATE(Alloc_mem)
TRANSLATE(Comm_compare)
TRANSLATE(Comm_group)
TRANSLATE(Comm_rank)
TRANSLATE(Comm_size)
TRANSLATE(Comm_split)
TRANSLATE(Group_translate_ranks)
TRANSLATE(Recv)
TRANSLATE(Send)
TRANSLATE(Sendrecv)
TRANSLATE(Type_get_extent)
TRANSLATE(Type_size)
TRANSLATE_WITH(Comm_free, true)
TRANSLATE_WITH(Wait, true)
