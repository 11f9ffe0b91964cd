#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "bootstrap/tree.h"

namespace unisono::impl {

// A thread that serves the all-gathers of one set-up. It stops listening as soon as all ranks are in.
class BootstrapServer {
 public:
  BootstrapServer(const Address& address, const Secret& secret, Seconds timeout, Log log);
  BootstrapServer(const BootstrapServer&) = delete;
  BootstrapServer& operator=(const BootstrapServer&) = delete;
  // Stays until every rank has its last reply, or for a few seconds.
  ~BootstrapServer();

  // Any thread may call it. The ranks get `error` in place of their next reply.
  void give_up(const Error& error);

  [[nodiscard]] uint16_t port() const { return port_; }
  // Every rank has hung up, or nobody came in time.
  [[nodiscard]] bool finished() const { return finished_; }

  // What has ended set-up, if anything has. Any thread may ask.
  [[nodiscard]] std::optional<Error> error() const { return has_error_ ? error_ : std::nullopt; }

 private:
  struct Client {
    MessageStream stream;
    std::optional<std::string> message;
  };

  void serve();
  void admit(Admitted caller);
  void admit_callers();
  void collect();
  void reply(const std::vector<std::string>& messages);
  void watch_time();
  void end_with(const Error& error);
  [[nodiscard]] bool everyone_is_served();
  [[nodiscard]] bool deserted() const;

  std::optional<Listener> listener_;
  uint16_t port_ = listener_->address().port();
  Seconds timeout_;
  Log log_;
  int size_ = 0;
  std::map<int, Client> clients_;
  std::vector<TreePosition> positions_;
  Stopwatch round_;
  bool warned_ = false;
  MessageStream::Framed failure_;
  std::set<int> told_;  // The ranks that have had the failure, and whose connections are closed.
  std::mutex mutex_;
  std::optional<Error> reason_to_give_up_;
  Alarm alarm_;
  std::optional<Alarm> spare_descriptor_{std::in_place};  // To tell the ranks with, if the process runs out.
  std::atomic<bool> closing_ = false;
  std::atomic<bool> finished_ = false;
  std::optional<Error> error_;  // Written once, before the flag.
  std::atomic<bool> has_error_ = false;
  std::thread thread_;
};

}  // namespace unisono::impl
