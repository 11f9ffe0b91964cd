// What programs written for NCCL count on, through its own header. With the real library preloaded, the cases between
// GPUs test that instead.

#include <random>
#include <thread>

#include "dropin/nccl_support.h"

namespace unisono::testing {
namespace {

constexpr size_t kShort = 250;
constexpr size_t kLong = 2 * kMiB;  // Elements. More than NCCL buffers.

struct Placement {
  const char* name;
  bool has_gpu_each;
  const char* queues;
};

struct Rank {
  // It is enqueued for the caller, and checked by `verify`.
  float* expect(size_t count, std::function<float(size_t index)> value) {
    const size_t start = std::exchange(used, used + count);
    if (used > kRoom) throw std::runtime_error("too much is expected at once");
    expected.emplace_back(start, count, std::move(value));
    return results.get() + start;
  }

  void verify() {
    check(cudaDeviceSynchronize());
    const Floats actual = streams[0].download(results.get(), std::exchange(used, 0));
    for (const auto& [start, count, value] : std::exchange(expected, {})) {
      size_t index = 0;
      while (index < count && actual[start + index] == value(index)) ++index;
      if (index != count)
        throw std::runtime_error("element " + std::to_string(index) + " of " + std::to_string(count) + " is wrong");
    }
  }

  static float element(int rank, size_t index) { return float((index * 7 + 1) % 1021 + 1024 * rank); }

  void send(int peer, size_t count, size_t first = 0, int stream = 0, ncclComm_t on = nullptr) {
    require(
        ncclSend(data.get() + first, count, ncclFloat, peer, on != nullptr ? on : comm, streams.at(stream).stream()));
  }
  void receive(int peer, size_t count, size_t first = 0, int stream = 0, ncclComm_t on = nullptr) {
    float* const out = expect(count, [=](size_t index) { return element(peer, first + index); });
    require(ncclRecv(out, count, ncclFloat, peer, on != nullptr ? on : comm, streams.at(stream).stream()));
  }
  void all_reduce(size_t count, size_t first = 0, int stream = 0, ncclComm_t on = nullptr) {
    const auto sum = [first, ranks = size](size_t index) {
      return float(ranks) * (element(0, first + index) + 512 * float(ranks - 1));
    };
    require(ncclAllReduce(data.get() + first, expect(count, sum), count, ncclFloat, ncclSum, on != nullptr ? on : comm,
                          streams.at(stream).stream()));
  }
  void exchange_with_all(size_t count) {
    grouped([&] {
      for (int peer = 0; peer < size; ++peer) send(peer, count), receive(peer, count);
    });
  }
  static void grouped(const std::function<void()>& calls) {
    require(ncclGroupStart());
    calls();
    require(ncclGroupEnd());
  }
  // NCCL's first calls block while they connect.
  void warm_up() {
    for (const size_t count : {kShort, kLong}) all_reduce(count);
    exchange_with_all(kShort);
    verify();
  }
  ncclComm_t duplicate() {
    require(ncclCommSplit(comm, 0, rank, &duplicates.emplace_back(), nullptr));
    return duplicates.back();
  }

  static constexpr size_t kRoom = 12 * kLong;

  ncclComm_t comm;
  int rank;
  int size;
  std::vector<GpuBuffers> streams = std::vector<GpuBuffers>(3);
  std::shared_ptr<float> data = [&] {
    Floats values(kLong + 4096);
    for (size_t index = 0; index < values.size(); ++index) values[index] = element(rank, index);
    return streams[0].upload(values);
  }();
  std::shared_ptr<float> results = std::reinterpret_pointer_cast<float>(streams[0].allocate(kRoom * sizeof(float)));
  size_t used = 0;
  std::vector<std::tuple<size_t, size_t, std::function<float(size_t)>>> expected{};
  std::vector<ncclComm_t> duplicates{};
};

class NcclStreams : public GpuTest, public ::testing::WithParamInterface<Placement> {
 protected:
  static bool has_one_queue() { return std::string_view(GetParam().queues) == "1"; }

  // The real library starts a thread for an id, which a fork would leave behind.
  static void run(int ranks, const std::function<void(Rank& own)>& body, bool blocking = true) {
    const ScopedVariable loopback("NCCL_SOCKET_IFNAME", "lo");
    const ScopedVariable no_rdma("NCCL_IB_DISABLE", "1");
    const ScopedVariable patience("UNISONO_TIMEOUT", "60");
    const Milestone has_id;
    const std::shared_ptr<ncclUniqueId> id = across_processes<ncclUniqueId>();
    expect_success(in_processes(ranks, [&](int rank) {
      set_variable("CUDA_DEVICE_MAX_CONNECTIONS", GetParam().queues);
      if (GetParam().has_gpu_each) set_variable("NCCL_HOSTID", std::to_string(rank));
      check(cudaSetDevice(0));
      if (rank == 0) require(ncclGetUniqueId(id.get())), has_id.reach();
      has_id.await();
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = int{blocking};
      ncclComm_t comm = nullptr;
      for (ncclResult_t state = ncclCommInitRankConfig(&comm, ranks, *id, rank, &config); state != ncclSuccess;)
        require(state == ncclInProgress ? ncclCommGetAsyncError(comm, &state) : state);
      Rank own{comm, rank, ranks};
      body(own);
      own.verify();
      for (ncclComm_t duplicate : own.duplicates) require(ncclCommDestroy(duplicate));
      require(ncclCommDestroy(comm));
    }));
  }
};

INSTANTIATE_TEST_SUITE_P(Gpu, NcclStreams,
                         ::testing::Values(Placement{"shared", false, "8"}, Placement{"shared_one_queue", false, "1"},
                                           Placement{"over_nccl", true, "8"},
                                           Placement{"over_nccl_one_queue", true, "1"}),
                         kJobName);

TEST_P(NcclStreams, CallsReturnBeforeTheirPeersHaveMadeThem) {
  const Milestone has_returned;
  run(3, [&](Rank& own) {
    own.warm_up();
    if (own.rank != 0) has_returned.await(own.rank);
    for (const size_t count : {kShort, kLong}) {
      own.all_reduce(count, 5);
      own.exchange_with_all(count);
      if (own.rank != 2) own.rank == 0 ? own.send(1, count, 9) : own.receive(0, count, 9);
    }
    Rank::grouped([&] {
      own.exchange_with_all(kShort);
      for (int stream = 0; stream < 3; ++stream) own.all_reduce(stream == 1 ? kLong : kShort, stream, stream);
    });
    has_returned.reach();
  });
}

TEST_P(NcclStreams, LatePeerDoesNotHoldANonblockingCommunicatorsCaller) {
  const Milestone has_returned;
  const auto body = [&](Rank& own) {
    if (own.rank == 1) has_returned.await();
    float* const out = own.expect(kShort, [](size_t index) { return Rank::element(1, index); });
    ncclResult_t state =
        ncclAllReduce(own.data.get(), out, kShort, ncclFloat, ncclMax, own.comm, own.streams[0].stream());
    has_returned.reach();
    while (state != ncclSuccess) require(state == ncclInProgress ? ncclCommGetAsyncError(own.comm, &state) : state);
  };
  // NCCL's first call connects, and the drop-in's waits for that.
  if (!GetParam().has_gpu_each || is_on_model()) run(2, body, false);
}

TEST_P(NcclStreams, BothRanksMaySendBeforeTheyReceive) {
  run(2, [](Rank& own) {
    own.warm_up();
    for (size_t round = 0; round < 40; ++round) {
      const size_t count = round % 2 == 0 ? kShort : 100'000;
      own.send(1 - own.rank, count, round);
      own.receive(1 - own.rank, count, round);
    }
  });
}

TEST_P(NcclStreams, LongSendThenReceiveMeetsTheReverse) {
  run(2, [](Rank& own) {
    for (int turn = 0; turn < 6; ++turn) {
      Rank::grouped(
          [&] { turn % 2 == own.rank ? own.send(1 - own.rank, kLong, turn) : own.receive(1 - own.rank, kLong, turn); });
    }
  });
}

TEST_P(NcclStreams, SendOfAGroupDoesNotWaitForItsReceive) {
  run(2, [](Rank& own) {
    own.warm_up();
    for (const size_t count : {kShort, kLong}) {
      if (own.rank == 0) {
        Rank::grouped([&] { own.receive(1, count), own.send(1, count); });
        continue;
      }
      own.receive(0, count);
      own.verify();
      own.send(0, count);
    }
  });
}

// Each time, one sender can begin only once the other's message has been taken.
TEST_P(NcclStreams, ReceivesOfAGroupDoNotWaitForEachOther) {
  run(3, [](Rank& own) {
    own.warm_up();
    for (const int first : {1, 2}) {
      if (own.rank == 0) {
        Rank::grouped([&] { own.receive(1, kLong), own.receive(2, kLong); });
      } else if (own.rank == first) {
        own.send(0, kLong);
        own.send(3 - first, kShort);
      } else {
        own.receive(first, kShort);
        own.send(0, kLong);
      }
    }
  });
}

TEST_P(NcclStreams, TwoCommunicatorsMayBeCalledInOppositeOrders) {
  if (has_one_queue()) GTEST_SKIP() << "each stream needs a hardware queue";
  run(2, [](Rank& own) {
    const std::array comms{own.comm, own.duplicate()};
    for (ncclComm_t comm : comms) own.all_reduce(kShort, 0, 0, comm);
    own.verify();
    for (const int which : {own.rank, 1 - own.rank}) own.all_reduce(kShort, which, which, comms.at(which));
  });
}

// An all-reduce, a ring or one message.
std::function<void()> draw_call(Rank& own, ncclComm_t comm, std::mt19937& random) {
  size_t count = random() % 16 == 0 ? 30'000 : random() % 600;
  if (random() % 100 == 0) count = kLong / 2 + 99;
  const size_t first = random() % 4096;
  const int stream = int(random() % 3);
  const int from = int(random() % own.size);
  const int to = (from + 1 + int(random() % (own.size - 1))) % own.size;
  return [=, &own, kind = random() % 3] {
    if (kind == 0) return own.all_reduce(count, first, stream, comm);
    if (kind == 1 || own.rank == from)
      own.send((own.rank + own.size + to - from) % own.size, count, first, stream, comm);
    if (kind == 1 || own.rank == to)
      own.receive((own.rank + own.size + from - to) % own.size, count, first, stream, comm);
  };
}

TEST_P(NcclStreams, RandomGroupsComplete) {
  const char* const given = secure_getenv("GROUP_ROUNDS");
  // NCCL's kernels spin, and so take whole time slices of the one GPU.
  const int usual_rounds = GetParam().has_gpu_each && !is_on_model() ? 20 : 300;
  const int rounds = given != nullptr ? std::stoi(given) : usual_rounds;
  Child::longest_life += rounds / 20.0;
  run(GetParam().has_gpu_each && given != nullptr ? 2 : 3, [&](Rank& own) {
    const std::array comms{own.comm, own.duplicate(), own.duplicate()};
    std::mt19937 common(1);
    std::mt19937 timing(own.rank);
    for (int round = 0; round < rounds; ++round) {
      std::array<std::vector<std::function<void()>>, comms.size()> calls;
      for (size_t left = 1 + common() % 4; left != 0; --left) {
        const size_t which = common() % comms.size();
        calls.at(which).push_back(draw_call(own, comms.at(which), common));
      }
      std::ranges::shuffle(calls, timing);
      if (timing() % 16 == 0) std::this_thread::sleep_for(timing() % 500 * 1us);
      Rank::grouped([&] {
        for (const auto& of_comm : calls) std::ranges::for_each(of_comm, [](const auto& call) { call(); });
      });
      if (own.used > Rank::kRoom / 2 || timing() % 64 == 0) own.verify();
    }
  });
}

TEST_P(NcclStreams, GroupInAGraphHasOneOrder) {
  run(2, [](Rank& own) {
    const std::array comms{own.comm, own.duplicate()};
    own.warm_up();
    const auto graph = capture(own.streams[0].stream(), [&] {
      for (int first = 0; first < 10; ++first) {
        Rank::grouped([&] {
          own.send(1 - own.rank, kShort, first), own.receive(1 - own.rank, kShort, first);
          for (const int which : {own.rank, 1 - own.rank}) own.all_reduce(kShort, which, 0, comms.at(which));
        });
      }
    });
    check(cudaGraphLaunch(graph.get(), own.streams[0].stream()));
    own.verify();
  });
}

TEST_P(NcclStreams, GraphReadsAFactorInDeviceMemoryAtEachReplay) {
  if (has_one_queue()) GTEST_SKIP() << "the queues play no part";
  run(2, [](Rank& own) {
    own.warm_up();
    cudaStream_t stream = own.streams[0].stream();
    const auto factor = own.streams[0].upload({0});
    ncclRedOp_t op{};
    require(ncclRedOpCreatePreMulSum(&op, factor.get(), ncclFloat, ncclScalarDevice, own.comm));
    float* const out = own.results.get();
    const auto graph = capture(stream, [&] {
      require(ncclAllReduce(own.data.get(), out, kShort, ncclFloat, op, own.comm, stream));
      Rank::grouped(
          [&] { require(ncclReduceScatter(own.data.get(), out + kShort, 3, ncclFloat, op, own.comm, stream)); });
    });
    for (const float scale : {2.0F, -0.5F}) {
      const float value = scale * float(own.rank + 1);
      check(cudaMemcpyAsync(factor.get(), &value, sizeof value, cudaMemcpyDefault, stream));
      check(cudaGraphLaunch(graph.get(), stream));
      const auto sum = [=](size_t index) { return scale * (Rank::element(0, index) + 2 * Rank::element(1, index)); };
      own.expect(kShort, sum);
      own.expect(3, [&](size_t index) { return sum(3 * own.rank + index); });
      own.verify();
    }
  });
}

// The product on rank 0 is 1 + 2^-6 + 2^-14, and rank 1 adds -(1 + 2^-6).
TEST_P(NcclStreams, GraphRoundsItsProductsToTheType) {
  if (has_one_queue()) GTEST_SKIP() << "the queues play no part";
  run(2, [](Rank& own) {
    own.warm_up();
    const auto as_bfloat16 = [&](float value) {
      return own.streams[0].upload({std::bit_cast<float>(std::bit_cast<uint32_t>(value) >> 16)});
    };
    const auto factor = as_bfloat16(own.rank == 0 ? 0x1.02p0F : 1);
    const auto in = as_bfloat16(own.rank == 0 ? 0x1.02p0F : -0x1.04p0F);
    const auto out = as_bfloat16(7);
    cudaStream_t stream = own.streams[0].stream();
    ncclRedOp_t op{};
    require(ncclRedOpCreatePreMulSum(&op, factor.get(), ncclBfloat16, ncclScalarDevice, own.comm));
    const auto graph =
        capture(stream, [&] { require(ncclAllReduce(in.get(), out.get(), 1, ncclBfloat16, op, own.comm, stream)); });
    check(cudaGraphLaunch(graph.get(), stream));
    EXPECT_EQ(std::bit_cast<uint32_t>(own.streams[0].download(out.get(), 1).front()), 0);
  });
}

TEST_P(NcclStreams, GraphsHoldManySendsAndGiveTheirRoomBack) {
  if (has_one_queue()) GTEST_SKIP() << "the queues play no part";
  // On a shared GPU, the first loop makes more sends than graphs can hold at once.
  const int shared_graphs = secure_getenv("GROUP_ROUNDS") != nullptr ? 520 : 12;
  const int graphs = GetParam().has_gpu_each ? 3 : shared_graphs;
  run(2, [&](Rank& own) {
    own.warm_up();
    const auto capture_exchanges = [&] {
      return capture(
          own.streams[0].stream(),
          [&] {
            for (int call = 0; call < 64; ++call) own.exchange_with_all(kShort);
          },
          cudaStreamCaptureModeGlobal);
    };
    for (int made = 0; made < graphs; ++made) capture_exchanges(), own.expected.clear(), own.used = 0;
    std::vector<std::shared_ptr<CUgraphExec_st>> kept(GetParam().has_gpu_each ? 2 : 20);
    std::ranges::generate(kept, capture_exchanges);
    for (const auto& graph : kept) check(cudaGraphLaunch(graph.get(), own.streams[0].stream()));
    own.verify();
  });
}

}  // namespace
}  // namespace unisono::testing
