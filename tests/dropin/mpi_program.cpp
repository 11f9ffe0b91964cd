// An MPI program that knows nothing of Unisono. Preloaded, each call must give what the MPI underneath gives on host
// memory. With the argument "gpu", most buffers are on the device.

#include <thread>

#include "mpi_support.h"

namespace {

enum class Way { underneath, blocking, nonblocking, persistent };

// The ways to make one call.
#define CALL(Name, name, ...)                                                                      \
  [&](Way way, [[maybe_unused]] const void* in, [[maybe_unused]] int* out, MPI_Request* request) { \
    if (way == Way::nonblocking) return MPI_I##name(__VA_ARGS__, request);                         \
    if (way == Way::persistent) return PERSISTENT(Name)(__VA_ARGS__, MPI_INFO_NULL, request);      \
    return way == Way::blocking ? MPI_##Name(__VA_ARGS__) : UNDERNEATH(Name)(__VA_ARGS__);         \
  }

using Collective = std::function<int(Way way, const void* in, int* out, MPI_Request* request)>;

// Only so many persistent calls of a communicator are served.
bool tries_persistent = false;

// Only the first `compared` elements of the output count.
void expect_same(const Collective& collective, size_t length, size_t compared = SIZE_MAX) {
  static int round = 0;
  const int rank = rank_in(MPI_COMM_WORLD);
  std::array<Values, 4> results;
  for (const Way way : {Way::underneath, Way::nonblocking, Way::blocking, Way::persistent}) {
    if (way == Way::persistent && !tries_persistent) break;
    Values in(length);
    Values& out = results.at(int(way)) = in;
    std::iota(in.begin(), in.end(), 1000 * rank);
    std::iota(out.begin(), out.end(), -7000 * rank);
    const int placement = way == Way::underneath ? -1 : ++round % 4;
    with_buffer(in, placement >= 0 && (placement != 1 || rank != 1), [&](int* from) {
      with_buffer(out, placement >= 0 && (placement != 2 || rank != 0), [&](int* to) {
        MPI_Request request = MPI_REQUEST_NULL;
        EXPECT_EQ(collective(way, from, to, &request), MPI_SUCCESS);
        if (way == Way::persistent && request != MPI_REQUEST_NULL) MPI_Start(&request);
        EXPECT_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
      });
    });
    out.resize(std::min(length, compared));
  }
  EXPECT_TRUE(results[1] == results[0]) << "blocking";
  EXPECT_TRUE(results[2] == results[0]) << "nonblocking";
  EXPECT_TRUE(!tries_persistent || results[3] == results[0]) << "persistent";
}

#define EXPECT_SAME(Name, name, compared, ...)                            \
  {                                                                       \
    SCOPED_TRACE(#Name " " #__VA_ARGS__);                                 \
    expect_same(CALL(Name, name, __VA_ARGS__), 40 * size_t(n), compared); \
  }

constexpr size_t kAll = SIZE_MAX;

// Each element of `type` holds two ints.
void expect_movement_same(MPI_Comm comm, MPI_Datatype type, int n, int root, bool in_place) {
  const int rank = rank_in(comm);
  const Values counts{n, 0, 2 * n};
  const Values places{3 * n, 0, n / 2};
  const Values pairwise{(rank + 0) % 3 * n, (rank + 1) % 3 * n, (rank + 2) % 3 * n};
  const Values spread{4 * n, 2 * n, 0};
  const Values doubled{2 * pairwise[0], 2 * pairwise[1], 2 * pairwise[2]};
  const Values wide{0, 5 * n, 10 * n};
  const auto all = [&](const void* in) { return in_place ? MPI_IN_PLACE : in; };
  const auto rooted = [&](const void* buffer) {
    return in_place && rank == root ? MPI_IN_PLACE : const_cast<void*>(buffer);
  };
  EXPECT_SAME(Bcast, bcast, kAll, out, n, type, root, comm)
  EXPECT_SAME(Allgather, allgather, kAll, all(in), 2 * n, MPI_INT, out, n, type, comm)
  EXPECT_SAME(Allgatherv, allgatherv, kAll, all(in), 2 * counts[rank], MPI_INT, out, counts.data(), places.data(), type,
              comm)
  // No block begins at the address, and the place of the empty one means nothing.
  const Values late{0, n, 2 * n};
  for (const Values& around : {Values{-9 * n, 4 * n, n}, Values{9 * n, 2 * n, -3 * n}}) {
    EXPECT_SAME(Allgatherv, allgatherv, kAll, all(in), 2 * late[rank], MPI_INT, out + ptrdiff_t{10} * n, late.data(),
                around.data(), type, comm)
  }
  EXPECT_SAME(Gather, gather, kAll, rooted(in), n, type, out, 2 * n, MPI_INT, root, comm)
  EXPECT_SAME(Gatherv, gatherv, kAll, rooted(in), counts[rank], type, out, counts.data(), places.data(), type, root,
              comm)
  EXPECT_SAME(Scatter, scatter, kAll, in, n, type, rooted(out), n, type, root, comm)
  EXPECT_SAME(Scatterv, scatterv, kAll, in, counts.data(), places.data(), type, rooted(out), 2 * counts[rank], MPI_INT,
              root, comm)
  EXPECT_SAME(Alltoall, alltoall, kAll, all(in), 2 * n, MPI_INT, out, n, type, comm)
  EXPECT_SAME(Alltoallv, alltoallv, kAll, all(in), doubled.data(), wide.data(), MPI_INT, out, pairwise.data(),
              spread.data(), type, comm)
}

void expect_reductions_same(MPI_Comm comm, MPI_Datatype type, MPI_Op op, int n, bool in_place) {
  const int rank = rank_in(comm);
  const Values counts{n / 2, 2 * n, 0};
  const auto all = [&](const void* in) { return in_place ? MPI_IN_PLACE : in; };
  EXPECT_SAME(Allreduce, allreduce, kAll, all(in), out, n, type, op, comm)
  EXPECT_SAME(Reduce, reduce, kAll, rank == 0 ? all(in) : in, out, n, type, op, 0, comm)
  EXPECT_SAME(Scan, scan, kAll, all(in), out, n, type, op, comm)
  EXPECT_SAME(Exscan, exscan, rank == 0 ? 0 : kAll, all(in), out, n, type, op, comm)
  EXPECT_SAME(Reduce_scatter_block, reduce_scatter_block, in_place ? n : kAll, all(in), out, n, type, op, comm)
  EXPECT_SAME(Reduce_scatter, reduce_scatter, in_place ? counts[rank] : kAll, all(in), out, counts.data(), type, op,
              comm)
  expect_same(
      [&](Way way, const void* in, int* out, MPI_Request* /*request*/) {
        return (way == Way::underneath ? UNDERNEATH(Reduce_local) : MPI_Reduce_local)(in, out, n, type, op);
      },
      2 * size_t(n));
}

// Rank 0 has a dense type, rank 1 one with a gap, and rank 2 one whose parts are swapped.
MPI_Datatype pair_of_ints() {
  const std::array<std::array<int, 2>, 3> places{{{0, 1}, {0, 2}, {1, 0}}};
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  rank == 0 ? MPI_Type_contiguous(2, MPI_INT, &type)
            : MPI_Type_create_indexed_block(2, 1, places.at(rank).data(), MPI_INT, &type);
  MPI_Type_commit(&type);
  return type;
}

TEST(Mpi, DataMovesAsUnderneathThoughRanksHaveDifferentTypes) {
  MPI_Datatype type = pair_of_ints();
  for (const int n : {5, 20'000}) {
    for (const bool in_place : {false, true}) expect_movement_same(MPI_COMM_WORLD, type, n, in_place ? 2 : 0, in_place);
  }
  MPI_Type_free(&type);
}

TEST(Mpi, ReductionsAreAsUnderneath) {
  MPI_Op own = MPI_OP_NULL;
  MPI_Op_create(
      [](void* left, void* right, int* count, MPI_Datatype* /*type*/) {  // NOLINT(readability-non-const-parameter)
        for (int i = 0; i < *count; ++i) static_cast<int*>(right)[i] ^= static_cast<int*>(left)[i];
      },
      1, &own);
  for (const bool in_place : {false, true}) {
    expect_reductions_same(MPI_COMM_WORLD, MPI_INT, MPI_SUM, 20'000, in_place);
    for (MPI_Op op : {MPI_MIN, MPI_LXOR, MPI_BOR, own})
      expect_reductions_same(MPI_COMM_WORLD, MPI_INT, op, 7, in_place);
    expect_reductions_same(MPI_COMM_WORLD, MPI_2INT, MPI_MAXLOC, 7, in_place);
  }
  MPI_Op_free(&own);
}

TEST(Mpi, PersistentFormsAreAsUnderneath) {
  MPI_Datatype type = pair_of_ints();
  tries_persistent = true;
  expect_movement_same(Copy(), type, 5, 1, false);
  expect_reductions_same(Copy(), MPI_INT, MPI_SUM, 7, true);
  tries_persistent = false;
  MPI_Type_free(&type);
}

#if MPI_VERSION >= 4
TEST(Mpi, LargeCountFormsAreAsUnderneath) {
  const Copy comm;
  const int n = 5;
  const int rank = rank_in(comm);
  const std::array<MPI_Count, 3> counts{n, 0, MPI_Count{2} * n};
  const std::array<MPI_Aint, 3> places{MPI_Aint{3} * n, 0, 2};
#define EXPECT_SAME_LARGE(Name, name, ...)                                                                         \
  expect_same(                                                                                                     \
      [&](Way way, const void* in, int* out, MPI_Request* request) {                                               \
        if (way == Way::nonblocking) return MPI_I##name##_c(__VA_ARGS__, comm, request);                           \
        return way == Way::blocking ? MPI_##Name##_c(__VA_ARGS__, comm) : UNDERNEATH(Name##_c)(__VA_ARGS__, comm); \
      },                                                                                                           \
      40 * size_t(n))
  EXPECT_SAME_LARGE(Allreduce, allreduce, in, out, n, MPI_INT, MPI_SUM);
  EXPECT_SAME_LARGE(Reduce_scatter, reduce_scatter, in, out, counts.data(), MPI_INT, MPI_MAX);
  EXPECT_SAME_LARGE(Alltoall, alltoall, in, n, MPI_INT, out, n, MPI_INT);
  EXPECT_SAME_LARGE(Gatherv, gatherv, in, counts.at(rank), MPI_INT, out, counts.data(), places.data(), MPI_INT, 1);
}
#endif

TEST(Mpi, OtherCommunicatorsWork) {
  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(MPI_COMM_WORLD), &reversed);
  expect_movement_same(reversed, MPI_2INT, 5, 1, false);
  MPI_Comm_free(&reversed);

  const int side = rank_in(MPI_COMM_WORLD) / 2;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, side == 0 ? 2 : 0, 9, &inter);
  const int n = 5;
  const int root = std::array{MPI_PROC_NULL, MPI_ROOT, 1}.at(rank_in(MPI_COMM_WORLD));
  EXPECT_SAME(Allreduce, allreduce, kAll, in, out, n, MPI_INT, MPI_SUM, inter)
  EXPECT_SAME(Allgather, allgather, kAll, in, n, MPI_INT, out, n, MPI_INT, inter)
  EXPECT_SAME(Bcast, bcast, kAll, out, n, MPI_INT, root, inter)
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
}

TEST(Mpi, RequestsWorkInEveryWaitAndTestCall) {
  using Requests = std::array<MPI_Request, 2>;
  int done = 0;
  std::array<int, 2> indices{};
  std::array<MPI_Status, 2> statuses{};
  const std::array<std::function<void(Requests&)>, 6> ways{
      [&](Requests& all) { MPI_Waitall(2, all.data(), statuses.data()); },
      [&](Requests& all) { MPI_Waitany(2, all.data(), indices.data(), statuses.data()); },
      [&](Requests& all) { MPI_Waitsome(2, all.data(), &done, indices.data(), statuses.data()); },
      [&](Requests& all) { MPI_Testall(2, all.data(), &done, statuses.data()); },
      [&](Requests& all) { MPI_Testany(2, all.data(), indices.data(), &done, statuses.data()); },
      [&](Requests& all) { MPI_Testsome(2, all.data(), &done, indices.data(), statuses.data()); }};
  for (const auto& way : ways) {
    int sum = 1;
    Requests requests{};
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, requests.data());
    UNDERNEATH(Ibarrier)(MPI_COMM_WORLD, &requests[1]);
    for (const double end = MPI_Wtime() + 30;
         requests != Requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL} && MPI_Wtime() < end;)
      way(requests);
    EXPECT_EQ(sum, 3);
  }
}

// Rank 1 reaches the barrier only once rank 0, which waits in it, has done its part of the message.
TEST(Mpi, MessagesAdvanceWhileARankWaitsInACollective) {
  const int rank = rank_in(MPI_COMM_WORLD);
  Values data(1 << 20, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Irecv(data.data(), int(data.size()), MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) MPI_Ssend(data.data(), int(data.size()), MPI_INT, 0, 0, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(data.back(), rank == 2 ? 2 : 1);
}

TEST(Mpi, ThreadsUseCommunicatorsOfTheirOwnAtOnce) {
  std::array<MPI_Comm, 2> comms{};
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  std::vector<std::jthread> threads;
  threads.reserve(comms.size());
  for (MPI_Comm& comm : comms) {
    threads.emplace_back([&] {
      int value = 1;
      for (int round = 0; round < 5; ++round) {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
        MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
      }
      EXPECT_EQ(value, 59049);
      MPI_Comm_free(&comm);
    });
  }
}

int handled = 0;
void count_error(MPI_Comm* /*comm*/, int* /*code*/, ...) { ++handled; }  // NOLINT(modernize-avoid-variadic-functions)

TEST(Mpi, MismatchReachesTheCommunicatorsErrorHandler) {
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(count_error, &handler);
  for (const Way way : {Way::blocking, Way::nonblocking}) {
    if (way == Way::nonblocking && !on_one_host()) break;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Barrier(comm);
    Values data(4);
    MPI_Request request = MPI_REQUEST_NULL;
    const int count = rank_in(comm) == 2 ? 4 : 3;
    int code = CALL(Allreduce, allreduce, MPI_IN_PLACE, out, count, MPI_INT, MPI_SUM, comm)(way, nullptr, data.data(),
                                                                                            &request);
    if (code == MPI_SUCCESS) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    EXPECT_THAT(text.data(), HasSubstr("all_reduce(count=4, int32, sum)"));
    EXPECT_EQ(std::exchange(handled, 0), 1);
    MPI_Comm_free(&comm);
  }
}

}  // namespace

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  ::testing::InitGoogleMock(&argc, argv);
  uses_gpu = argc > 1;
  const int failed = RUN_ALL_TESTS();
  MPI_Finalize();
  return failed;
}
