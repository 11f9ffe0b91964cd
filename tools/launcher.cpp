#include "launcher.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <optional>
#include <random>
#include <system_error>
#include <utility>

#include "cores.h"

// NOLINTBEGIN(concurrency-mt-unsafe): the launcher has one thread.
namespace unisono::tools {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// After a failure, the other ranks get a moment to print their own errors, and then some seconds to obey SIGTERM.
constexpr auto kTimeToReport = 200ms;
constexpr auto kTimeToEnd = 3s;
constexpr int kSignalStatus = 128;

std::string random_text() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

bool asks_to_end(int signal) { return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM; }

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

// For programs that meet over PyTorch's store, which rank 0 opens there.
uint16_t find_free_port() {
  sockaddr_in address{.sin_family = AF_INET};
  socklen_t length = sizeof address;
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  const bool is_found = bind(probe, reinterpret_cast<sockaddr*>(&address), length) == 0 &&
                        getsockname(probe, reinterpret_cast<sockaddr*>(&address), &length) == 0;
  close(probe);
  return is_found ? ntohs(address.sin_port) : 0;
}

class Job {
 public:
  Job(const LaunchOptions& options, const std::function<int(int)>& body);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  int supervise();

 private:
  struct Rank {
    pid_t pid;
    bool own_group;
    bool running = true;
    bool has_failed = false;
  };

  [[nodiscard]] Rank start_rank(int rank, bool is_replacement) const;
  void note_exit(Rank& rank);
  void replace_failed_ranks();
  void handle(const siginfo_t& signal);
  void forward(const siginfo_t& signal) const;
  void signal_all(int signal) const;

  const std::function<int(int)>& body_;
  std::vector<cpu_set_t> cpu_shares_;
  int size_;
  bool keep_going_;
  int replacements_left_;
  bool any_succeeded_ = false;
  sigset_t handled_{};
  sigset_t original_mask_{};
  std::vector<Rank> ranks_;
  std::optional<Clock::time_point> failed_at_;
  int status_ = 0;
};

Job::Job(const LaunchOptions& options, const std::function<int(int)>& body)
    : body_(body),
      cpu_shares_(options.bind ? share_cpus(options.ranks) : std::vector<cpu_set_t>()),
      size_(options.ranks),
      keep_going_(options.keep_going || options.replacements > 0),
      replacements_left_(options.replacements) {
  std::signal(SIGCHLD, SIG_DFL);  // If it came to us ignored, there would be no statuses to collect.
  sigemptyset(&handled_);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT}) {
    sigaddset(&handled_, signal);
  }
  sigprocmask(SIG_BLOCK, &handled_, &original_mask_);
}

// Ranks are reaped only here, so that their ids stay ours for as long as we may signal them.
Job::~Job() {
  if (failed_at_ || std::uncaught_exceptions() != 0) signal_all(SIGKILL);
  for (const Rank& rank : ranks_) waitpid(rank.pid, nullptr, 0);
}

// A process group per rank lets a signal reach the rank's children too. Only the foreground group may read a terminal,
// so there rank 0 stays in ours.
Job::Rank Job::start_rank(int rank, bool is_replacement) const {
  const bool own_group = rank != 0 || isatty(STDIN_FILENO) == 0;
  const pid_t launcher = getpid();
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::system_category(), fmt::format("cannot start rank {}", rank));
  if (own_group) setpgid(pid, pid);  // On both sides, since either may come first.
  if (pid != 0) return {pid, own_group};

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(EXIT_FAILURE);
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
  if (!cpu_shares_.empty()) sched_setaffinity(0, sizeof(cpu_set_t), &cpu_shares_[rank]);
  if (rank != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  set_variable("RANK", std::to_string(rank));
  set_variable("LOCAL_RANK", std::to_string(rank));
  if (is_replacement) set_variable("UNISONO_JOIN", "1");
  std::exit(body_(rank));
}

void Job::note_exit(Rank& rank) {
  siginfo_t exit{};
  if (!rank.running || waitid(P_PID, rank.pid, &exit, WEXITED | WNOHANG | WNOWAIT) != 0 || exit.si_pid == 0) return;
  rank.running = false;
  const bool killed = exit.si_code != CLD_EXITED;
  const int status = killed ? kSignalStatus + exit.si_status : exit.si_status;
  any_succeeded_ |= status == 0;
  rank.has_failed = status != 0;
  if (failed_at_ || status == 0) return;
  if (!keep_going_) failed_at_ = Clock::now();
  if (status_ == 0) status_ = status;
  fmt::print(stderr, "unisono: rank {} (pid {}) {}\n", &rank - ranks_.data(), rank.pid,
             killed ? fmt::format("was ended by signal {} ({})", exit.si_status, strsignal(exit.si_status))
                    : fmt::format("exited with status {}", status));
}

// Not once the job is ending, or when nobody is left to admit a newcomer.
void Job::replace_failed_ranks() {
  if (any_succeeded_ || std::ranges::none_of(ranks_, &Rank::running)) return;
  for (int number = 0; number < size_ && replacements_left_ > 0; ++number) {
    Rank& rank = ranks_[number];
    if (!rank.has_failed) continue;
    const Rank failed = std::exchange(rank, start_rank(number, true));
    if (failed.own_group) kill(-failed.pid, SIGKILL);  // Its children.
    waitpid(failed.pid, nullptr, 0);
    --replacements_left_;
    fmt::print(stderr, "unisono: pid {} replaces rank {}\n", rank.pid, number);
  }
}

void Job::signal_all(int signal) const {
  for (const Rank& rank : ranks_) kill(rank.own_group ? -rank.pid : rank.pid, signal);
}

void Job::forward(const siginfo_t& signal) const {
  for (const Rank& rank : ranks_) {
    const bool has_it_from_the_terminal = !rank.own_group && signal.si_code == SI_KERNEL;
    if (!has_it_from_the_terminal) kill(rank.own_group ? -rank.pid : rank.pid, signal.si_signo);
  }
  if (signal.si_signo == SIGTSTP) raise(SIGSTOP);
}

void Job::handle(const siginfo_t& signal) {
  if (asks_to_end(signal.si_signo)) replacements_left_ = 0;
  if (signal.si_signo != SIGCHLD) return forward(signal);
  // Several exits make one signal, which names the earliest.
  for (Rank& rank : ranks_) {
    if (rank.pid == signal.si_pid) note_exit(rank);
  }
  for (Rank& rank : ranks_) note_exit(rank);
  replace_failed_ranks();
}

int Job::supervise() {
  for (int rank = 0; rank < size_; ++rank) ranks_.push_back(start_rank(rank, false));
  for (bool terminated = false; std::any_of(ranks_.begin(), ranks_.end(), std::mem_fn(&Rank::running));) {
    const timespec tick{0, std::chrono::nanoseconds(20ms).count()};
    siginfo_t signal{};
    const int number = failed_at_ ? sigtimedwait(&handled_, &signal, &tick) : sigwaitinfo(&handled_, &signal);
    if (number > 0) handle(signal);
    if (!failed_at_) continue;
    if (Clock::now() - *failed_at_ >= kTimeToReport && !std::exchange(terminated, true)) {
      signal_all(SIGTERM);
      signal_all(SIGCONT);
    }
    if (Clock::now() - *failed_at_ >= kTimeToEnd) break;
  }
  return keep_going_ && any_succeeded_ ? 0 : status_;
}

}  // namespace

int launch(const LaunchOptions& options, const std::function<int(int rank)>& body) {
  set_variable("WORLD_SIZE", std::to_string(options.ranks));
  set_variable("LOCAL_WORLD_SIZE", std::to_string(options.ranks));
  set_variable("UNISONO_ADDRESS", "@unisono-" + random_text());
  // The library knows by the prefix that no user chose it.
  if (const char* token = getenv("UNISONO_TOKEN"); token == nullptr || *token == '\0')
    set_variable("UNISONO_TOKEN", "unisono-run-" + random_text());
  unsetenv("UNISONO_JOIN");
  setenv("MASTER_ADDR", "127.0.0.1", 0);
  setenv("MASTER_PORT", std::to_string(find_free_port()).c_str(), 0);
  return Job(options, body).supervise();
}

}  // namespace unisono::tools
// NOLINTEND(concurrency-mt-unsafe)
