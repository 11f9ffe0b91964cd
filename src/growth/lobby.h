#pragma once

#include <mutex>

#include "growth/entrance.h"
#include "growth/notes.h"
#include "membership/roster.h"
#include "transport/message_stream.h"

namespace unisono::impl {

// A newcomer, as the member that it has reached sees it.
struct Applicant {
  static constexpr Seconds kLongestSilence = 500ms;

  [[nodiscard]] bool is_waiting() const { return wish && !stream.closed() && since_heard.elapsed() < kLongestSilence; }

  MessageStream stream;
  std::optional<int32_t> wish;  // Once it has applied.
  Stopwatch since_heard;
};

// Where newcomers wait until the members admit them. Every member has one, and one on each host listens: whichever gets
// the address first, and another if that one goes. It outlasts the communicators of a job. Any thread may use it.
class Lobby {
 public:
  static constexpr size_t kMostApplicants = 256;

  // Newcomers must show the same `shared_settings`. If the entrance has no port, it takes one.
  Lobby(Entrance entrance, std::string shared_settings);

  [[nodiscard]] const Secret& secret() const { return entrance_.secret; }
  [[nodiscard]] Invitation invitation() const;
  // The invitation leads to the hosts of `roster` from now on.
  void name_hosts(const Roster& roster, const Settings& settings);

  // For the monitor thread, at every tick.
  void serve();

  [[nodiscard]] int count_waiting();
  std::vector<Applicant> take_waiting();
  void put_back(Applicant applicant);

 private:
  void listen();
  void hear(Applicant& applicant) const;

  mutable std::mutex mutex_;
  Entrance entrance_;
  std::string shared_settings_;
  std::optional<Listener> listener_;
  std::optional<Stopwatch> since_listening_failed_;
  std::vector<Applicant> applicants_;
};

}  // namespace unisono::impl
