#pragma once

#include "growth/entrance.h"
#include "growth/notes.h"
#include "os/patience.h"
#include "transport/message_stream.h"

namespace unisono::impl {

// A newcomer's way into a running job: it finds a lobby, waits there, and then sets up through it.
class Application {
 public:
  Application(Entrance entrance, int wish, const std::string& shared_settings, const Settings& settings);

  // Goes from one lobby to another until it is admitted, or the timeout has passed.
  Admission await_admission();
  // Sends a contribution, and returns the round.
  std::string trade(std::string_view mine);
  // Lets the member know that this process is at work. Never waits.
  void ping_if_due();
  void hang_up() { stream_.reset(); }

  // It leads to the job's hosts as the lobby last named them.
  [[nodiscard]] const Entrance& entrance() const { return entrance_; }

 private:
  std::vector<Address> addresses();
  void reach_lobby();
  // Nothing if the connection ends, or `is_over` says so.
  std::optional<std::string> await(LobbyNote wanted, const std::function<bool()>& is_over);
  void watch_time(std::string_view problem);

  Entrance entrance_;
  BootstrapPlace place_;
  std::string application_;
  Patience patience_;
  Log log_;
  bool is_running_;  // So if nobody listens, the job has ended.
  Stopwatch stopwatch_;
  bool has_warned_ = false;
  std::optional<MessageStream> stream_;
  Stopwatch since_ping_;
  Stopwatch since_heard_;
};

}  // namespace unisono::impl
