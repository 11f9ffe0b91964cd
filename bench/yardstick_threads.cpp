// Runs the unchanged yardstick with threads as ranks, one on each core. The first argument is their number.

#include <sched.h>
#include <unisono/unisono.h>

#include <string>
#include <thread>
#include <vector>

namespace {
thread_local unisono_comm* own_rank = nullptr;
}

// The linker puts these two in the place of main and unisono_comm_create.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __real_main(int argc, char** argv);

extern "C" unisono_status __wrap_unisono_comm_create(const unisono_comm_options* /*options*/, unisono_comm** comm) {
  *comm = own_rank;
  return UNISONO_OK;
}

extern "C" int __wrap_main(int argc, char** argv) {
  std::vector<unisono_comm*> comms(argc > 1 ? std::stoi(argv[1]) : 0);
  cpu_set_t usable;
  if (unisono_comm_create_all(int(comms.size()), nullptr, comms.data()) != UNISONO_OK ||
      sched_getaffinity(0, sizeof usable, &usable) != 0)
    return 1;
  std::vector<std::jthread> threads;
  for (int cpu = 0; threads.size() < comms.size(); cpu = (cpu + 1) % CPU_SETSIZE) {
    if (CPU_ISSET(cpu, &usable) == 0) continue;
    threads.emplace_back([=, comm = comms[threads.size()]] {
      cpu_set_t one{};
      CPU_SET(cpu, &one);
      sched_setaffinity(0, sizeof one, &one);
      own_rank = comm;
      __real_main(argc - 1, argv + 1);
    });
  }
  return 0;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
