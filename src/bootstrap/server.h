#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "bootstrap/protocol.h"
#include "transport/message_stream.h"

namespace unisono::impl {

// A thread that serves the all-gathers of one set-up. It stops listening as soon as all ranks are in.
class BootstrapServer {
 public:
  // After a failure, it stays for `linger` to tell the ranks that have not come yet.
  BootstrapServer(std::span<const Address> addresses, const Secret& secret, const NetworkRules& rules, Seconds timeout,
                  Log log, Seconds linger = kLinger);
  BootstrapServer(const BootstrapServer&) = delete;
  BootstrapServer& operator=(const BootstrapServer&) = delete;
  // Stays until every rank has its last reply, or for a few seconds.
  ~BootstrapServer();

  static constexpr Seconds kLinger = 2s;

  // Any thread may call it. The ranks get `error` in place of their next reply.
  void give_up(const Error& error);

  [[nodiscard]] uint16_t port() const { return port_; }
  // Every rank has hung up, or nobody came in time. It then holds no thread and no descriptor.
  [[nodiscard]] bool finished() const { return finished_; }

  // What has ended set-up, if anything has. Any thread may ask.
  [[nodiscard]] std::optional<Error> error() const { return has_error_ ? error_ : std::nullopt; }

 private:
  struct Client {
    MessageStream stream;
    bool is_passing = false;  // On its way to a parent.
    bool is_placed = true;
    bool is_done = false;
  };

  struct Seat {
    int parent = -1;
    int children = 0;
    std::optional<std::string> message;
  };

  void serve();
  void serve_once();
  void admit(Admitted caller);
  void admit_callers();
  void seat(int rank, Client& client);
  void place(int rank, Client& client);
  void hear(int rank, Client& client, std::string_view message);
  void collect();
  void reply();
  void watch_time();
  void end_with(const Error& error);
  [[nodiscard]] size_t passing() const;
  [[nodiscard]] bool has_room() const;
  [[nodiscard]] bool everyone_is_served(Seconds waited);
  [[nodiscard]] bool deserted() const;

  std::optional<Listener> listener_;
  uint16_t port_ = listener_->address().port();
  bool is_local_ = listener_->address().stays_on_host();
  size_t descriptor_limit_;
  Seconds timeout_;
  Seconds linger_;
  Log log_;
  int size_ = 0;
  std::map<int, Client> clients_;
  std::map<int, Seat> seats_;  // Of all that have come.
  std::vector<int> tree_;      // In the order of their coming.
  std::map<int, Doorway> doorways_;
  int contributions_ = 0;
  Stopwatch round_;
  bool warned_ = false;
  MessageStream::Framed failure_;
  std::mutex mutex_;
  std::optional<Error> reason_to_give_up_;
  std::optional<Alarm> alarm_{std::in_place};             // Other threads use it under the lock.
  std::optional<Alarm> spare_descriptor_{std::in_place};  // To tell the ranks with, if the process runs out.
  std::atomic<bool> closing_ = false;
  std::atomic<bool> finished_ = false;
  std::optional<Error> error_;  // Written once, before the flag.
  std::atomic<bool> has_error_ = false;
  std::thread thread_;
};

}  // namespace unisono::impl
