#include "launcher.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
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

void set_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

class Job {
 public:
  explicit Job(bool keep_going);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  void start_rank(const cpu_set_t* cpus, const std::function<int(int)>& body);
  int supervise();

 private:
  struct Rank {
    pid_t pid;
    bool own_group;
    bool running = true;
  };

  void note_exit(Rank& rank);
  void forward(const siginfo_t& signal) const;
  void signal_all(int signal) const;

  bool keep_going_;
  bool any_succeeded_ = false;
  sigset_t handled_{};
  sigset_t original_mask_{};
  std::vector<Rank> ranks_;
  std::optional<Clock::time_point> failed_at_;
  int status_ = 0;
};

Job::Job(bool keep_going) : keep_going_(keep_going) {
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
void Job::start_rank(const cpu_set_t* cpus, const std::function<int(int)>& body) {
  const int rank = int(ranks_.size());
  const bool own_group = rank != 0 || isatty(STDIN_FILENO) == 0;
  const pid_t launcher = getpid();
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::system_category(), fmt::format("cannot start rank {}", rank));
  if (own_group) setpgid(pid, pid);  // On both sides, since either may come first.
  if (pid != 0) return ranks_.push_back({pid, own_group});

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(EXIT_FAILURE);
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
  if (cpus != nullptr) sched_setaffinity(0, sizeof *cpus, cpus);
  if (rank != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  set_variable("RANK", std::to_string(rank));
  set_variable("LOCAL_RANK", std::to_string(rank));
  std::exit(body(rank));
}

void Job::note_exit(Rank& rank) {
  siginfo_t exit{};
  if (!rank.running || waitid(P_PID, rank.pid, &exit, WEXITED | WNOHANG | WNOWAIT) != 0 || exit.si_pid == 0) return;
  rank.running = false;
  const bool killed = exit.si_code != CLD_EXITED;
  const int status = killed ? kSignalStatus + exit.si_status : exit.si_status;
  any_succeeded_ |= status == 0;
  if (failed_at_ || status == 0) return;
  if (!keep_going_) failed_at_ = Clock::now();
  if (status_ == 0) status_ = status;
  fmt::print(stderr, "unisono: rank {} (pid {}) {}\n", &rank - ranks_.data(), rank.pid,
             killed ? fmt::format("was ended by signal {} ({})", exit.si_status, strsignal(exit.si_status))
                    : fmt::format("exited with status {}", status));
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

int Job::supervise() {
  for (bool terminated = false; std::any_of(ranks_.begin(), ranks_.end(), std::mem_fn(&Rank::running));) {
    const timespec tick{0, std::chrono::nanoseconds(20ms).count()};
    siginfo_t signal{};
    const int number = failed_at_ ? sigtimedwait(&handled_, &signal, &tick) : sigwaitinfo(&handled_, &signal);
    if (number == SIGCHLD) {
      // Several exits make one signal, which names the earliest.
      for (Rank& rank : ranks_) {
        if (rank.pid == signal.si_pid) note_exit(rank);
      }
      for (Rank& rank : ranks_) note_exit(rank);
    } else if (number > 0) {
      forward(signal);
    }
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
  set_variable("UNISONO_TOKEN", random_text());
  const std::vector<cpu_set_t> shares = options.bind ? share_cpus(options.ranks) : std::vector<cpu_set_t>();
  Job job(options.keep_going);
  for (int rank = 0; rank < options.ranks; ++rank) job.start_rank(shares.empty() ? nullptr : &shares[rank], body);
  return job.supervise();
}

}  // namespace unisono::tools
// NOLINTEND(concurrency-mt-unsafe)
