#pragma once

#include "control/health.h"
#include "transport/contact.h"
#include "transport/message_stream.h"
#include "transport/switchboard.h"
#include "transport/ucx.h"

namespace unisono::impl {

// A rank's ties to other hosts. Control links to the ranks at distances 1, 2, 4... show a death at once, and carry the
// first failure everywhere in log n steps. A rank that keeps a call waiting gets a link too, and is asked how it
// stands.
class Network {
 public:
  // Collective, for a communicator on several hosts. Nothing is connected until serve() runs.
  Network(Exchange& exchange, const Settings& settings, const Health& health);
  ~Network();

  // Returns once the control links stand.
  void wait_until_linked(Seconds timeout);

  [[nodiscard]] const char* transport_name() const { return ucx_ ? "UCX" : "TCP"; }
  std::unique_ptr<Channel> open(int peer, Lane lane);

  [[nodiscard]] Interface interface_to_other_hosts() const;

  // What is known now. Asking again later may bring an answer.
  Standing ask(int rank, uint64_t call_number);

  // For the control thread:
  void serve(Seconds timeout);
  void take_leave();
  void wake() const { switchboard_->wake(); }

 private:
  struct Peer {
    std::vector<MessageStream> links;  // Two, if both ranks dialed.
    uint64_t wanted_call = 0;
    bool wants_asking = false;
    std::optional<Stopwatch> unanswered;
    Stopwatch since_answer;
    uint64_t answered_call = 0;
    Standing standing;
  };

  void choose_transport(Exchange& exchange, const Settings& settings, const std::string& device);
  void tend(int rank, Peer& peer);
  void handle(Peer& peer, MessageStream& link, const std::string& message);
  [[nodiscard]] Presence judge(int rank, const Peer& peer) const;

  const Health& health_;
  std::vector<Interface> interfaces_;
  std::vector<Contact> contacts_;
  std::optional<Switchboard> switchboard_;
  std::unique_ptr<Ucx> ucx_;
  std::optional<Stopwatch> since_ucx_work_;
  std::vector<int> watched_;
  MessageStream::Framed failure_;

  std::mutex mutex_;
  std::map<int, Peer> peers_;
};

}  // namespace unisono::impl
