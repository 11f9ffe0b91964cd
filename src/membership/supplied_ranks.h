#pragma once

#include <map>

#include "membership/failure_state.h"
#include "membership/local_ranks.h"
#include "membership/supplied_transport.h"

namespace unisono::impl {

// How the ranks on other hosts stand, where the caller's transport joins the hosts. No thread of the library may use
// that, so a rank hears and answers only while it waits in a call, and silence means nothing. That is enough to find a
// mismatch, in which some rank waits for one that waits too or has left. Deaths are the transport's to report.
//
// Only the thread that is in a call may use it.
class SuppliedRanks {
 public:
  SuppliedRanks(const unisono_transport& transport, const Roster& roster, const LocalRanks& local,
                const FailureState& failure)
      : transport_(transport), roster_(roster), local_(local), failure_(failure) {}

  [[nodiscard]] const unisono_transport& transport() const { return transport_; }

  // What is known now. It asks again if that is older than `longest_age`, so a later call may know more.
  PeerStatus status(int rank, Seconds longest_age);
  // Takes the notes that have come, and passes a failure on. An error of the transport becomes the failure.
  void attend() noexcept;
  void say_goodbye() noexcept;

 private:
  struct Known {
    PeerStatus status;
    bool is_asked = false;
    std::optional<Stopwatch> since_answer;
  };

  // An empty statement is a question.
  void send(int rank, std::string_view statement);
  [[nodiscard]] std::string own_statement() const;
  void hear();
  void pass_failure_on();

  unisono_transport transport_;
  const Roster& roster_;
  const LocalRanks& local_;
  const FailureState& failure_;
  std::map<int, Known> in_touch_;
  bool all_know_the_failure_ = false;
  std::vector<std::byte> inbox_;
  SuppliedTransfer arrival_;
  std::vector<SuppliedTransfer> departures_;
};

}  // namespace unisono::impl
