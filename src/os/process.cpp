#include "os/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <memory>

#include "base/bytes.h"
#include "base/keyed_hash.h"
#include "base/time.h"

namespace unisono::impl {

CpuSet usable_cpus() {
  cpu_set_t mask;
  CpuSet cpus;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return cpus.set();  // More CPUs than the mask holds.
  for (size_t cpu = 0; cpu < cpus.size(); ++cpu) cpus[cpu] = CPU_ISSET(cpu, &mask);
  return cpus;
}

size_t last_level_cache_bytes() {
  // sysconf sums all of a processor's chiplets; this is the cache that one core can use.
  size_t kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
  return kibibytes != 0 ? kibibytes * kKiB : 32 * kMiB;
}

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

uint64_t machine_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return keyed_hash({}, boot.empty() ? host_name() : boot);
}

uint64_t network_identity() {
  struct stat status{};
  stat("/proc/thread-self/ns/net", &status);
  return status.st_ino;
}

const std::atomic<uint64_t>& process_identity() {
  static std::atomic<uint64_t> identity = [] {
    pthread_atfork(nullptr, nullptr, [] { identity = keyed_hash({identity, 0}, pack(getpid(), Clock::now())); });
    return random_word();
  }();
  return identity;
}

uint64_t random_word() {
  uint64_t word = 0;
  if (getentropy(&word, sizeof word) != 0) fail_system("get random bytes");
  return word;
}

std::thread start_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before, restore);
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

}  // namespace unisono::impl
