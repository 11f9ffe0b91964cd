#include "os/process.h"

#include <pthread.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <csignal>
#include <fstream>
#include <memory>

#include "base/bytes.h"
#include "base/keyed_hash.h"
#include "base/time.h"

namespace unisono::impl {

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

uint64_t machine_identity() {
  return recent_value([] {
    std::string boot;
    std::ifstream file("/proc/sys/kernel/random/boot_id");
    // Falling back then would put this rank on a machine of its own.
    if (!file && (errno == EMFILE || errno == ENFILE)) fail_system("identify this machine");
    file >> boot;
    return keyed_hash({}, boot.empty() ? host_name() : boot);
  });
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

size_t descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

bool read_process(int64_t pid, uintptr_t address, std::span<std::byte> to) {
  const iovec local{to.data(), to.size()};
  const iovec remote{std::bit_cast<void*>(address), to.size()};
  return process_vm_readv(pid_t(pid), &local, 1, &remote, 1, 0) == std::ssize(to);
}

bool write_process(int64_t pid, const RemoteRange& target, std::span<const std::byte> from) {
  static_assert(sizeof target == sizeof(iovec));
  const iovec local{const_cast<std::byte*>(from.data()), from.size()};
  return process_vm_writev(pid_t(pid), &local, 1, reinterpret_cast<const iovec*>(&target), 1, 0) == std::ssize(from);
}

std::thread start_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restorer(&before, restore);
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    fail(UNISONO_SYSTEM_ERROR, "cannot start a thread: {} (see ulimit -u)", error.code().message());
  }
}

}  // namespace unisono::impl
