#pragma once

#include <atomic>
#include <map>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "control/meeting_relay.h"

namespace unisono::impl {

// A thread that serves the all-gathers of one set-up. It stops listening as soon as all ranks are in.
class MeetingServer {
 public:
  MeetingServer(const Address& address, const Secret& secret, Seconds timeout, Log log);
  MeetingServer(const MeetingServer&) = delete;
  MeetingServer& operator=(const MeetingServer&) = delete;
  // Stays until every rank has its last reply, or for a few seconds.
  ~MeetingServer();

  [[nodiscard]] uint16_t port() const { return port_; }
  // Every rank has hung up, or nobody came in time.
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  struct Attendee {
    MessageStream stream;
    std::optional<std::string> message;
  };

  void serve();
  void admit(Guest guest);
  void collect();
  void reply(const std::vector<std::string>& messages);
  void watch_time();
  void end_with(const Error& error);
  [[nodiscard]] bool everyone_is_served();
  [[nodiscard]] bool deserted() const;

  std::optional<Gate> gate_;
  uint16_t port_ = gate_->address().port();
  Seconds timeout_;
  Log log_;
  int size_ = 0;
  std::map<int, Attendee> attendees_;
  std::vector<RelayOrders> relays_;
  Stopwatch round_;
  bool warned_ = false;
  MessageStream::Framed failure_;
  Alarm alarm_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> finished_ = false;
  std::thread thread_;
};

}  // namespace unisono::impl
