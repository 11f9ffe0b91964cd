// The caller's own transport between hosts, here a set of queues among threads.

#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "support/job.h"

namespace unisono::testing {
namespace {

struct Queues {
  std::mutex mutex;
  std::map<std::pair<int, int>, std::deque<std::pair<int, std::string>>> by_receiver_and_channel;
};

struct QueueEnd {
  struct Receive {
    char* room;
    size_t bytes;
    int peer;
    int channel;
  };

  static QueueEnd& of(void* context) {
    QueueEnd& end = *static_cast<QueueEnd*>(context);
    EXPECT_EQ(std::this_thread::get_id(), end.thread);
    return end;
  }

  [[nodiscard]] bool take(const Receive& receive) const {
    const std::scoped_lock lock(queues.mutex);
    auto& queue = queues.by_receiver_and_channel[{rank, receive.channel}];
    const auto found =
        std::ranges::find_if(queue, [&](const auto& one) { return receive.peer < 0 || one.first == receive.peer; });
    if (found == queue.end()) return false;
    EXPECT_LE(found->second.size(), receive.bytes);
    found->second.copy(receive.room, receive.bytes);
    queue.erase(found);
    return true;
  }

  unisono_transport functions() {
    return {[](const void* data, size_t bytes, int peer, int channel, void** transfer, void* context) {
              const QueueEnd& end = of(context);
              const std::scoped_lock lock(end.queues.mutex);
              if (end.is_broken && channel == 0) return 42;
              end.queues.by_receiver_and_channel[{peer, channel}].emplace_back(
                  end.rank, std::string(static_cast<const char*>(data), bytes));
              *transfer = nullptr;
              return 0;
            },
            [](void* room, size_t bytes, int peer, int channel, void** transfer, void* /*context*/) {
              *transfer = new Receive{static_cast<char*>(room), bytes, peer, channel};
              return 0;
            },
            [](void* transfer, int* done, void* context) {
              const auto* const receive = static_cast<Receive*>(transfer);
              *done = receive == nullptr || of(context).take(*receive) ? 1 : 0;
              if (*done != 0) delete receive;
              return 0;
            },
            [](void* transfer, void* /*context*/) {
              delete static_cast<Receive*>(transfer);
              return 0;
            },
            this};
  }

  Queues& queues;
  int rank;
  bool is_broken = false;
  std::thread::id thread = std::this_thread::get_id();
};

// Without shared memory each rank is a host, and without TCP and UCX nothing else joins them.
void run_over_queues(const std::function<void(unisono_comm* comm, QueueEnd& end)>& body) {
  const ScopedVariable transports("UNISONO_TRANSPORTS", "cuda");
  Queues queues;
  unisono_id id;
  check(unisono_id_create(UNISONO_THIS_HOST, &id));
  in_threads(3, [&](int rank) {
    QueueEnd end{queues, rank};
    const unisono_transport transport = end.functions();
    const unisono_comm_options options{.size = sizeof options,
                                       .timeout = kPatience.count(),
                                       .rank = rank,
                                       .rank_count = 3,
                                       .id = &id,
                                       .transport = &transport};
    unisono_comm* comm = nullptr;
    check(unisono_comm_create(&options, &comm));
    body(comm, end);
    unisono_comm_destroy(comm);
  });
}

TEST(SuppliedTransport, CarriesBlockingCollectivesAndRefusesAllElse) {
  run_over_queues([](unisono_comm* comm, const QueueEnd& end) {
    unisono_request* request = nullptr;
    unisono_comm* copy = nullptr;
    const unisono_options later{.size = sizeof later, .request = &request};
    EXPECT_EQ(unisono_barrier(comm, &later), UNISONO_UNSUPPORTED);
    EXPECT_EQ(unisono_send(comm, nullptr, 0, UNISONO_INT32, 0, 0, nullptr), UNISONO_UNSUPPORTED);
    EXPECT_EQ(unisono_comm_duplicate(comm, nullptr, &copy), UNISONO_UNSUPPORTED);
    for (const size_t count : {0, 1, 4095, 4096, 12'287, 12'288, 500'000}) {
      std::vector<int> data(count, end.rank + 1);
      check(unisono_all_reduce(comm, data.data(), data.data(), count, UNISONO_INT32, UNISONO_SUM, nullptr));
      EXPECT_EQ(data, std::vector<int>(count, 6));
    }
  });
}

TEST(SuppliedTransport, ItsErrorReachesEveryRank) {
  run_over_queues([](unisono_comm* comm, QueueEnd& end) {
    end.is_broken = end.rank == 1;
    EXPECT_EQ(unisono_barrier(comm, nullptr), UNISONO_SYSTEM_ERROR);
    EXPECT_THAT(unisono_last_error(), HasSubstr("post_send function of the caller's transport returned 42"));
  });
}

TEST(SuppliedTransport, NeedsAllItsFunctions) {
  const unisono_transport transport{};
  const unisono_comm_options options{.size = sizeof options, .transport = &transport};
  unisono_comm* comm = nullptr;
  EXPECT_EQ(unisono_comm_create(&options, &comm), UNISONO_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace unisono::testing
