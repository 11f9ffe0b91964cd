#pragma once

#include "membership/assembly.h"
#include "membership/failure_state.h"
#include "membership/local_ranks.h"
#include "os/patience.h"

namespace unisono::impl {

// How the ranks on other hosts stand. Any thread may use it.
//
// A rank is in touch with those at distances 1, 2, 4... either way, so that a death shows at once, and the first
// failure gets everywhere in log n steps. It also gets in touch with any that keeps a call waiting. Only of these can
// it be sure to hear the goodbye, so only their processes' ends count as deaths.
class RemoteRanks {
 public:
  RemoteRanks(const Assembly& assembly, const LocalRanks& local, const FailureState& failure, const Settings& settings);
  RemoteRanks(const RemoteRanks&) = delete;
  RemoteRanks& operator=(const RemoteRanks&) = delete;
  ~RemoteRanks();

  // Tries for a short while, and returns whether the control connections stand. `stopwatch` runs over all tries.
  bool connect(const Patience& patience, const Stopwatch& stopwatch, bool is_first_try);
  void connect_ucx(const Patience& patience) const;

  // What is known now. It asks again if that is older than `longest_age`, so a later call may know more.
  PeerStatus status(int rank, Seconds longest_age);
  [[nodiscard]] bool awaits_answer(int rank) const;
  [[nodiscard]] const std::vector<int>& watched() const { return watched_; }

  // Returns whether there was news.
  bool hear(const NoteHeader& header, std::string_view text);
  // Reports deaths and lost hosts, and passes a failure on.
  void inspect();
  void say_goodbye();

 private:
  struct Known {
    std::optional<Stopwatch> unanswered;
    std::optional<Stopwatch> since_answer;
    std::unique_ptr<PeerStatus> status;
    bool will_say_goodbye = false;  // Even if it is never asked.
  };

  [[nodiscard]] const std::shared_ptr<Peer>& peer_of(int rank) const { return roster_.member(rank).peer; }
  void send(int rank, NoteHeader::Kind kind, std::string_view text) const;
  [[nodiscard]] std::string own_statement() const;
  void note_loss(int rank, Known& known) const;
  void note_silence(int rank) const;

  const Roster& roster_;
  Network& network_;
  const LocalRanks& local_;
  const FailureState& failure_;
  Log log_;
  std::optional<Seconds> host_timeout_;
  std::vector<int> watched_;

  mutable std::mutex mutex_;
  std::map<int, Known> in_touch_;
  bool has_passed_failure_on_ = false;
};

}  // namespace unisono::impl
