// Runs a test's body on many ranks.
#pragma once

#include <gmock/gmock.h>
#include <sys/types.h>

#include <functional>
#include <unisono/unisono.hpp>
#include <vector>

namespace unisono::testing {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

using RankBody = std::function<void(Communicator& world)>;

// So that a fault shows as an error, not as a test that hangs.
inline constexpr Seconds kPatience = 60s;

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;

void in_threads(int count, const std::function<void(int index)>& body);

// A forked process. Its failed expectations fail the test. It is killed if it is still there at the end.
class Child {
 public:
  static inline double longest_life = 280;  // Seconds.

  explicit Child(const std::function<void()>& body);
  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  Child& operator=(Child&&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  // As a shell reports it.
  int wait();

 private:
  pid_t pid_;
};

// Returns each process's exit status.
std::vector<int> in_processes(int count, const std::function<void(int index)>& body);
void expect_success(const std::vector<int>& statuses);

void run_threads(int ranks, const RankBody& body);
// Rank r is in process r % processes, so that the ranks of a process are not neighbours.
void run_processes(int processes, const RankBody& body, int threads_each = 1, CommunicatorOptions options = {});

// The error that `action` must throw.
Error error_of(const std::function<void()>& action);

// Sets a variable for the ranks that the test starts, and removes it again.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
};

// This process's share of the memory that it has touched, in bytes.
size_t proportional_memory();

size_t open_descriptors();

void set_variable(const char* name, const std::string& value);

MATCHER_P2(IsError, status, message, "") {
  *result_listener << "with status " << arg.status();
  return arg.status() == status && ::testing::Value(std::string(arg.what()), message);
}

}  // namespace unisono::testing

namespace unisono {
inline void PrintTo(const Error& error, std::ostream* stream) { *stream << error.what(); }
}  // namespace unisono
