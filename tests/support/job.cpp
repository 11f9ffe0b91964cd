#include "support/job.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

namespace unisono::testing {
namespace {

void without_exceptions(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

void run_rank(const Id& id, int rank, int ranks, const RankBody& body, CommunicatorOptions options = {}) {
  options.timeout = kPatience;
  SCOPED_TRACE("rank " + std::to_string(rank) + " of " + std::to_string(ranks));
  Communicator world(id, rank, ranks, options);
  body(world);
}

}  // namespace

void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(count);
  for (int index = 0; index < count; ++index) {
    threads[index] = std::jthread([&, index] { without_exceptions([&] { body(index); }); });
  }
}

Child::Child(const std::function<void()>& body) {
  std::fflush(nullptr);
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::system_category(), "fork");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(unsigned(longest_life));
  without_exceptions(body);
  std::fflush(nullptr);
  _exit(::testing::Test::HasFailure() ? 1 : 0);
}

Child::~Child() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  wait();
}

int Child::wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::vector<int> in_processes(int count, const std::function<void(int)>& body) {
  std::vector<Child> children;
  children.reserve(count);
  for (int index = 0; index < count; ++index) children.emplace_back([&] { body(index); });
  std::vector<int> statuses(count);
  std::transform(children.begin(), children.end(), statuses.begin(), std::mem_fn(&Child::wait));
  return statuses;
}

void expect_success(const std::vector<int>& statuses) { EXPECT_THAT(statuses, ::testing::Each(0)); }

void run_threads(int ranks, const RankBody& body) {
  const Id id = create_id();
  in_threads(ranks, [&](int rank) { run_rank(id, rank, ranks, body); });
}

void run_processes(int processes, const RankBody& body, int threads_each, CommunicatorOptions options) {
  const Id id = create_id();
  expect_success(in_processes(processes, [&](int process) {
    in_threads(threads_each, [&](int thread) {
      run_rank(id, thread * processes + process, processes * threads_each, body, options);
    });
  }));
}

Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {UNISONO_OK, "nothing was thrown"};
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) { set_variable(name, value); }
ScopedVariable::~ScopedVariable() { set_variable(name_, ""); }

size_t proportional_memory() {
  std::ifstream summary("/proc/self/smaps_rollup");
  size_t kibibytes = 0;
  for (std::string word; summary >> word && word != "Pss:";) {
  }
  summary >> kibibytes;
  return kibibytes << 10;
}

size_t open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

void set_variable(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): called before the ranks start.
}

}  // namespace unisono::testing
