// What real programs do, and MPIs let them, at the edge of the standard or beyond it.

#include <unistd.h>

#include <cstring>
#include <span>

#include "mpi_support.h"

namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr int kUntouched = -1;

int class_of(int code) {
  int error_class = 0;
  MPI_Error_class(code, &error_class);
  return error_class;
}

// Makes the call, in the nonblocking form if `later`.
#define EITHER(later, Name, name, ...)                                                              \
  {                                                                                                 \
    MPI_Request request = MPI_REQUEST_NULL;                                                         \
    EXPECT_EQ((later) ? MPI_I##name(__VA_ARGS__, &request) : MPI_##Name(__VA_ARGS__), MPI_SUCCESS); \
    EXPECT_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);                                  \
  }

template <class Value>
void expect_only_the_pair_written(MPI_Datatype type) {
  struct Record {
    Value value;
    int index;
    int other;
    bool operator==(const Record&) const = default;
  };
  const int rank = rank_in(MPI_COMM_WORLD);
  for (const bool later : {false, true}) {
    const std::vector<Record> in(300, {Value(rank % 2), rank, 5});
    std::vector<Record> out(300, {0, 0, 7 + rank});
    EITHER(later, Allreduce, allreduce, in.data(), out.data(), 300, type, MPI_MAXLOC, MPI_COMM_WORLD)
    EXPECT_THAT(out, Each(Record{1, 1, 7 + rank}));
    EITHER(later, Reduce_scatter_block, reduce_scatter_block, in.data(), out.data(), 100, type, MPI_MINLOC,
           MPI_COMM_WORLD)
    EXPECT_EQ(out[99], (Record{0, 0, 7 + rank}));
    EITHER(later, Bcast, bcast, out.data(), 300, type, 1, MPI_COMM_WORLD)
    EXPECT_EQ(out[0].other, 7 + rank);
  }
}

TEST(Habits, WhatFollowsAPairIsLeftAlone) {
  expect_only_the_pair_written<double>(MPI_DOUBLE_INT);
  expect_only_the_pair_written<long>(MPI_LONG_INT);
}

TEST(Habits, BothZerosAreEqualToMinlocAndMaxloc) {
  const int rank = rank_in(MPI_COMM_WORLD);
  for (const float first : {0.0F, -0.0F}) {
    for (MPI_Op op : {MPI_MINLOC, MPI_MAXLOC}) {
      std::pair<float, int> pair{rank == 0 ? first : -first, rank};
      MPI_Allreduce(MPI_IN_PLACE, &pair, 1, MPI_FLOAT_INT, op, MPI_COMM_WORLD);
      EXPECT_EQ(pair.second, 0);
    }
  }
}

TEST(Habits, ReduceScatterInPlaceWritesOnlyItsResult) {
  const Values counts{2, 2, 2};
  const int first = 6 * rank_in(MPI_COMM_WORLD);
  for (const bool later : {false, true}) {
    Values data{0, 1, 2, 3, 4, 5};
    Values other = data;
    EITHER(later, Reduce_scatter_block, reduce_scatter_block, MPI_IN_PLACE, data.data(), 2, MPI_INT, MPI_SUM,
           MPI_COMM_WORLD)
    EITHER(later, Reduce_scatter, reduce_scatter, MPI_IN_PLACE, other.data(), counts.data(), MPI_INT, MPI_SUM,
           MPI_COMM_WORLD)
    EXPECT_THAT(data, ElementsAre(first, first + 3, 2, 3, 4, 5));
    EXPECT_EQ(other, data);
  }
}

TEST(Habits, AProfilerMayStartAndWaitThroughEitherName) {
  int sum = 1;
  MPI_Request request = MPI_REQUEST_NULL;
  (rank_in(MPI_COMM_WORLD) == 0 ? PMPI_Iallreduce : MPI_Iallreduce)(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM,
                                                                    MPI_COMM_WORLD, &request);
  PMPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(sum, 3);
}

TEST(Habits, BuffersNeedNotBeAligned) {
  const int rank = rank_in(MPI_COMM_WORLD);
  for (const bool later : {false, true}) {
    alignas(8) std::array<char, 40> bytes{};
    double value = rank + 0.5;
    char* const in = &bytes.at(rank == 1 ? 0 : 4);
    std::memcpy(in, &value, sizeof value);
    EITHER(later, Allreduce, allreduce, in, &bytes[20], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD)
    EITHER(later, Scan, scan, MPI_IN_PLACE, &bytes[20], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD)
    MPI_Reduce_local(in, &bytes[20], 1, MPI_DOUBLE, MPI_SUM);
    std::memcpy(&value, &bytes[20], sizeof value);
    EXPECT_EQ(value, 4.5 * (rank + 1) + rank + 0.5);
  }
}

// Block r has `sent` times r + 1, and then what was there.
Values blocks_with_room(int sent, int room) {
  Values all(3 * size_t(room), kUntouched);
  for (int rank = 0; rank < 3; ++rank) std::fill_n(all.begin() + ptrdiff_t{rank} * room, sent, rank + 1);
  return all;
}

// Twice each, since senders run ahead in a call that they know.
void expect_room_to_spare(int sent, int room, bool later) {
  SCOPED_TRACE(testing::Message() << sent << " into " << room << (later ? ", nonblocking" : ""));
  const int rank = rank_in(MPI_COMM_WORLD);
  const Values mine(3 * size_t(room), rank + 1);
  const Values all = blocks_with_room(sent, room);
  const Values packed = blocks_with_room(sent, sent);
  const Values sents(3, sent);
  const Values rooms(3, room);
  const Values places{0, room, 2 * room};
  Values own(all.size(), kUntouched);
  const Values nothing = own;
  std::fill_n(own.begin(), sent, rank + 1);
  Values out;
#define EXPECT_GIVES(expected, Name, name, ...)            \
  for (int round = 0; round < 2; ++round) {                \
    out = nothing;                                         \
    EITHER(later, Name, name, __VA_ARGS__, MPI_COMM_WORLD) \
    EXPECT_TRUE(out == (expected)) << #Name;               \
  }
  EXPECT_GIVES(rank == 1 ? all : nothing, Gatherv, gatherv, mine.data(), sent, MPI_INT, out.data(), rooms.data(),
               places.data(), MPI_INT, 1)
  EXPECT_GIVES(own, Scatterv, scatterv, all.data(), sents.data(), places.data(), MPI_INT, out.data(), room, MPI_INT, 1)
  EXPECT_GIVES(all, Alltoallv, alltoallv, mine.data(), sents.data(), places.data(), MPI_INT, out.data(), rooms.data(),
               places.data(), MPI_INT)
  EXPECT_GIVES(own, Scatter, scatter, packed.data(), sent, MPI_INT, out.data(), room, MPI_INT, 1)
  EXPECT_GIVES(rank == 1 ? all : nothing, Gather, gather, mine.data(), sent, MPI_INT, out.data(), room, MPI_INT, 1)
  EXPECT_GIVES(all, Allgather, allgather, mine.data(), sent, MPI_INT, out.data(), room, MPI_INT)
  EXPECT_GIVES(all, Allgatherv, allgatherv, mine.data(), sent, MPI_INT, out.data(), rooms.data(), places.data(),
               MPI_INT)
  EXPECT_GIVES(all, Alltoall, alltoall, mine.data(), sent, MPI_INT, out.data(), room, MPI_INT)
}

TEST(Habits, ReceiveCountsMayExceedWhatIsSent) {
  for (const auto& [sent, room] : {std::pair{2, 5}, {0, 3}, {3, 90'000}, {2000, 2001}, {70'000, 200'000}}) {
    expect_room_to_spare(sent, room, false);
    if (on_one_host()) expect_room_to_spare(sent, room, true);
  }
}

TEST(Habits, AShortBroadcastMayBeShorterThanItsReceiversExpect) {
  if (!on_one_host()) GTEST_SKIP();
  const int rank = rank_in(MPI_COMM_WORLD);
  for (const int sent : {0, 3, 100, 1000}) {
    Values data(1024, rank == 0 ? 7 : kUntouched);
    EITHER(sent == 100, Bcast, bcast, data.data(), rank == 0 ? sent : 1025 - rank, MPI_INT, 0, MPI_COMM_WORLD)
    EXPECT_EQ(std::ranges::count(data, 7), rank == 0 ? 1024 : sent);
  }
  // A long wait makes the others compare their calls.
  if (rank == 0) usleep(20'000);
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(Habits, ReceiveCountsBelowWhatIsSentAreErrorsAndWriteNothingBeyond) {
  for (const int n : {4, 100'000}) {
    const Copy comm;
    const Values mine(n + 1, 1);
    const Values counts{n + 1, n + 1, n};
    const Values places{0, n + 1, 2 * n + 2};
    Values out(3 * size_t(n + 1), kUntouched);
    const int code =
        MPI_Gatherv(mine.data(), n + 1, MPI_INT, out.data(), counts.data(), places.data(), MPI_INT, 0, comm);
    EXPECT_TRUE(rank_in(comm) != 0 || code != MPI_SUCCESS);
    EXPECT_NE(MPI_Barrier(comm), MPI_SUCCESS);
    EXPECT_EQ(out.back(), kUntouched);
  }
  const Copy comm;
  Values data(4);
  const int code = MPI_Bcast(data.data(), rank_in(comm) == 2 ? 3 : 4, MPI_INT, 0, comm);
  EXPECT_TRUE(rank_in(comm) != 2 || code != MPI_SUCCESS);
  EXPECT_NE(MPI_Barrier(comm), MPI_SUCCESS);
}

// These take different algorithms, and so may never exchange a message.
TEST(Habits, DifferentCallsAreNamedOnEveryRank) {
  const Copy comm;
  Values data(3);
  const int code =
      rank_in(comm) == 1 ? MPI_Bcast(data.data(), 1, MPI_INT, 0, comm) : MPI_Bcast(data.data(), 1, MPI_INT, 1, comm);
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  EXPECT_THAT(text.data(), HasSubstr("differs between ranks"));
}

TEST(Habits, BlocksOfAnAllgathervMayOverlap) {
  const int rank = rank_in(MPI_COMM_WORLD);
  const Values mine{rank, rank + 1};
  const Values counts{2, 2, 2};
  const Values places{0, 1, 2};
  for (const bool later : {false, true}) {
    Values out(5, kUntouched);
    EITHER(later, Allgatherv, allgatherv, mine.data(), 2, MPI_INT, out.data(), counts.data(), places.data(), MPI_INT,
           MPI_COMM_WORLD)
    EXPECT_THAT(out, ElementsAre(0, 1, 2, 3, kUntouched));
  }
}

void expect_broadcast(MPI_Datatype type, void* address, std::span<double> data) {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Type_commit(&type);
  std::ranges::fill(data, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Bcast(address, 1, type, 1, MPI_COMM_WORLD);
  EXPECT_EQ(std::ranges::count(data, 1), std::ssize(data));
  std::ranges::fill(data, rank);
  MPI_Ibcast(address, 1, type, 2, MPI_COMM_WORLD, &request);
  MPI_Type_free(&type);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(std::ranges::count(data, 2), std::ssize(data));
}

TEST(Habits, TypesOfEveryMakeMove) {
  std::array<double, 2> data{};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Datatype real = MPI_DATATYPE_NULL;
  MPI_Type_create_f90_real(15, MPI_UNDEFINED, &real);
  MPI_Type_contiguous(2, real, &type);
  expect_broadcast(type, data.data(), data);

  MPI_Aint address = 0;
  MPI_Get_address(data.data(), &address);
  MPI_Type_create_hindexed_block(1, 2, &address, MPI_DOUBLE, &type);
  expect_broadcast(type, MPI_BOTTOM, data);
#if MPI_VERSION >= 4
  MPI_Type_contiguous_c(2, MPI_DOUBLE, &type);
  expect_broadcast(type, data.data(), data);
#endif
}

TEST(Habits, ATypesCopyCallbackDoesNotRun) {
  static int copies = 0;
  const auto copy = [](MPI_Datatype, int, void*, void*, void*, int* keeps) {
    ++copies;
    *keeps = 0;
    return MPI_SUCCESS;
  };
  int key = 0;
  std::array<double, 2> data{};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_keyval(copy, MPI_TYPE_NULL_DELETE_FN, &key, nullptr);
  MPI_Type_vector(2, 1, -1, MPI_DOUBLE, &type);
  MPI_Type_set_attr(type, key, nullptr);
  expect_broadcast(type, &data[1], data);
  EXPECT_EQ(copies, 0);
}

#if MPI_VERSION >= 4
TEST(Habits, ACommunicatorMayComeFromASession) {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "habits", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  int sum = 1;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  EXPECT_EQ(sum, 3);
  MPI_Comm_free(&comm);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
}
#endif

TEST(Habits, BadArgumentsGetTheStandardsErrorsWithoutWaitingForAnyone) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  int value = 1;
  int other = 0;
  if (rank_in(comm) == 1) {
    EXPECT_EQ(class_of(MPI_Bcast(&value, 1, MPI_INT, 3, comm)), MPI_ERR_ROOT);
    EXPECT_EQ(class_of(MPI_Reduce(&value, &other, 1, MPI_INT, MPI_SUM, -7, comm)), MPI_ERR_ROOT);
    EXPECT_EQ(class_of(MPI_Bcast(&value, -1, MPI_INT, 0, comm)), MPI_ERR_COUNT);
    EXPECT_EQ(class_of(MPI_Allreduce(&value, &other, -1, MPI_INT, MPI_SUM, comm)), MPI_ERR_COUNT);
    EXPECT_EQ(class_of(MPI_Allreduce(&value, nullptr, 1, MPI_INT, MPI_SUM, comm)), MPI_ERR_BUFFER);
    EXPECT_EQ(class_of(MPI_Bcast(nullptr, 1, MPI_INT, 0, comm)), MPI_ERR_BUFFER);
    EXPECT_EQ(class_of(MPI_Bcast(&value, 1, MPI_DATATYPE_NULL, 0, comm)), MPI_ERR_TYPE);
    EXPECT_EQ(class_of(MPI_Allreduce(&value, &other, 1, MPI_INT, MPI_OP_NULL, comm)), MPI_ERR_OP);
  }
  UNDERNEATH(Barrier)(MPI_COMM_WORLD);
  EXPECT_EQ(MPI_Allreduce(&value, &other, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
  EXPECT_EQ(other, 3);
  MPI_Comm_free(&comm);
}

TEST(Habits, PersistentCallsStartInAnyOrderAndAgainAndAgain) {
  const Copy comm;
  const int rank = rank_in(comm);
  std::array<int, 2> in{};
  std::array<int, 2> out{};
  std::array<MPI_Request, 2> requests{};
  for (int call = 0; call < 2; ++call)
    PERSISTENT(Allreduce)(&in.at(call), &out.at(call), 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &requests.at(call));
  for (int round = 1; round <= 3; ++round) {
    in = {round, 100 * round};
    int index = 0;
    for (int call = 0; call < 2; ++call) MPI_Start(&requests.at((call + (on_one_host() ? rank : 0)) % 2));
    MPI_Waitany(2, requests.data(), &index, MPI_STATUS_IGNORE);
    EXPECT_EQ(out.at(index), 3 * in.at(index));
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    EXPECT_THAT(out, ElementsAre(3 * round, 300 * round));
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

// Rank 0 sends only once the call is complete, for which it needs rank 1, which is in a receive.
TEST(Habits, ANonblockingCallAdvancesWhileARankIsInAReceive) {
  const int rank = rank_in(MPI_COMM_WORLD);
  Values data(100'000, 1);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, data.data(), int(data.size()), MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Recv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (rank == 0) MPI_Send(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
  EXPECT_EQ(data.back(), 3);
}

TEST(Habits, ANonblockingCallMayComeBeforeABlockingOneOnOnlyOneRank) {
  const int rank = rank_in(MPI_COMM_WORLD);
  int sum = rank + 1;
  MPI_Request request = MPI_REQUEST_NULL;
  const auto start = [&] { MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request); };
  if (rank == 1) start();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank != 1) start();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  EXPECT_EQ(sum, 6);
}

// A ring of ranks trades the columns at the edges of a grid of 4 by 4.
void trade_halos(int way, int* grid, MPI_Datatype column) {
  const int next = (rank_in(MPI_COMM_WORLD) + 1) % 3;
  const int previous = (next + 1) % 3;
  std::array<MPI_Request, 4> requests{};
  std::array<MPI_Status, 4> statuses{};
  if (way == 0) {
    MPI_Sendrecv(grid + 2, 1, column, next, 0, grid, 1, column, previous, 0, MPI_COMM_WORLD, statuses.data());
    MPI_Sendrecv(grid + 1, 1, column, previous, 1, grid + 3, 1, column, next, 1, MPI_COMM_WORLD, &statuses[1]);
  } else {
    const auto receive = way == 1 ? MPI_Irecv : MPI_Recv_init;
    const auto send = way == 1 ? MPI_Isend : MPI_Send_init;
    receive(grid, 1, column, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, requests.data());
    receive(grid + 3, 1, column, next, 1, MPI_COMM_WORLD, &requests[1]);
    send(grid + 2, 1, column, next, 0, MPI_COMM_WORLD, &requests[2]);
    send(grid + 1, 1, column, previous, 1, MPI_COMM_WORLD, &requests[3]);
    if (way == 2) MPI_Startall(4, requests.data());
    MPI_Waitall(4, requests.data(), statuses.data());
    for (size_t index = 0; index < requests.size() && way == 2; ++index) MPI_Request_free(&requests.at(index));
  }
  int count = 0;
  MPI_Get_count(statuses.data(), MPI_INT, &count);
  EXPECT_EQ(count, 4);
  EXPECT_EQ(statuses[0].MPI_SOURCE, previous);
}

TEST(Habits, HalosAreTradedWhereverTheGridIs) {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Datatype column = MPI_DATATYPE_NULL;
  MPI_Type_vector(4, 1, 4, MPI_INT, &column);
  MPI_Type_commit(&column);
  for (int way = 0; way < 3; ++way) {
    Values grid(16, rank);
    with_buffer(grid, true, [&](int* cells) { trade_halos(way, cells, column); });
    for (size_t row = 0; row < 4; ++row)
      EXPECT_THAT(std::span(grid).subspan(4 * row, 4), ElementsAre((rank + 2) % 3, rank, rank, (rank + 1) % 3));
  }
  MPI_Type_free(&column);
}

// Rank 0 sends so many messages between two barriers, and only the last has tag 1.
void send_between_barriers(int messages) {
  MPI_Barrier(MPI_COMM_WORLD);
  for (int left = messages; left != 0 && rank_in(MPI_COMM_WORLD) == 0; --left)
    MPI_Send(nullptr, 0, MPI_INT, 1, left == 1 ? 1 : 2, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(Habits, OnePollAfterABarrierFindsWhatWasSentBeforeIt) {
  const bool receives = rank_in(MPI_COMM_WORLD) == 1;
  for (int round = 0; round < 60; ++round) {
    const int way = round % 3;
    const int messages = round % 2 == 0 ? 1 : 16;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message = MPI_MESSAGE_NULL;
    int found = 0;
    if (receives && way == 0) MPI_Irecv(nullptr, 0, MPI_INT, 0, 1, MPI_COMM_WORLD, &request);
    send_between_barriers(messages);
    if (!receives) continue;
    if (way == 0) MPI_Testall(1, &request, &found, MPI_STATUSES_IGNORE);
    if (way == 1) MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    if (way == 2) MPI_Improbe(0, 1, MPI_COMM_WORLD, &found, &message, MPI_STATUS_IGNORE);
    EXPECT_NE(found, 0) << round;
    if (way == 2 && found != 0) {
      MPI_Imrecv(nullptr, 0, MPI_INT, &message, &request);
    } else if (way != 0) {
      MPI_Irecv(nullptr, 0, MPI_INT, 0, 1, MPI_COMM_WORLD, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int left = messages - 1; left != 0; --left)
      MPI_Recv(nullptr, 0, MPI_INT, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

TEST(Habits, OneTestAfterABarrierFindsAnEpochThatEndedBeforeIt) {
  const int rank = rank_in(MPI_COMM_WORLD);
  int* cell = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&cell), &window);
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group other = MPI_GROUP_NULL;
  const int peer = rank == 0 ? 1 : 0;
  MPI_Comm_group(MPI_COMM_WORLD, &all);
  MPI_Group_incl(all, 1, &peer, &other);
  for (int round = 0; round < 20; ++round) {
    if (rank == 1) MPI_Win_post(other, 0, window);
    if (rank == 0) MPI_Win_start(other, 0, window), MPI_Win_complete(window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != 1) continue;
    int done = 0;
    MPI_Win_test(window, &done);
    EXPECT_NE(done, 0) << round;
    if (done == 0) MPI_Win_wait(window);
  }
  for (MPI_Group* group : {&other, &all}) MPI_Group_free(group);
  MPI_Win_free(&window);
}

// These need much memory, so only bench/mpi_programs.py runs them.
TEST(DISABLED_Huge, AStructOfMoreThanTwoGibibytesMoves) {
  constexpr int kHalf = (1 << 27) + 8;
  std::vector<double> data(2 * size_t{kHalf});
  const std::array lengths{kHalf, kHalf};
  const std::array<MPI_Aint, 2> places{MPI_Aint{8} * kHalf, 0};
  const std::array<MPI_Datatype, 2> parts{MPI_DOUBLE, MPI_DOUBLE};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(2, lengths.data(), places.data(), parts.data(), &type);
  MPI_Type_commit(&type);
  std::ranges::fill(data, rank_in(MPI_COMM_WORLD));
  MPI_Bcast(data.data(), 1, type, 1, MPI_COMM_WORLD);
  EXPECT_EQ(std::ranges::count(data, 1), std::ssize(data));
  MPI_Type_free(&type);
}

#if MPI_VERSION >= 4
TEST(DISABLED_Huge, ACountMayExceedAnInt) {
  std::vector<signed char> data((size_t{1} << 31) + 5, static_cast<signed char>(rank_in(MPI_COMM_WORLD) == 1));
  MPI_Allreduce_c(MPI_IN_PLACE, data.data(), std::ssize(data), MPI_SIGNED_CHAR, MPI_SUM, MPI_COMM_WORLD);
  EXPECT_EQ(std::ranges::count(data, 1), std::ssize(data));
}
#endif

}  // namespace
