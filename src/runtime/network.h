#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <unordered_map>

#include "runtime/peer.h"
#include "transport/ucx.h"

namespace unisono::impl {

enum class NetworkTransport { tcp, ucx };

// A process's listener, and its table of peers with their connections. Connections are made when they are first needed,
// on the monitor thread, so a peer can connect while this process computes. They last until either process has no
// communicator left.
//
// Each peer has a control connection, which carries notes and heartbeats and shows a death at once, and one connection
// for all data. Both outlast their sockets.
class Network {
 public:
  using Deliver = std::function<void(const NoteHeader& header, std::string_view text)>;

  // What is known of the way to a peer.
  struct Reach {
    Peer::State state;
    bool is_connected;     // Or has been.
    bool machine_answers;  // A stopped process's machine still acknowledges what is sent. Across a cut link nothing
                           // does.
    std::string problems;
    Seconds unreachable_for{};  // Zero while the machine answers.
  };

  // It listens on `interfaces`. If the user has `named` them, data is spread over all.
  Network(std::vector<Interface> interfaces, bool named, const NetworkRules& rules, const Alarm& monitor_alarm);
  ~Network();

  // For any thread:
  [[nodiscard]] const PeerCard& card() const { return own_.card; }
  [[nodiscard]] Interface interface_towards(const Peer& peer) const;
  // Starts the UCX worker, unless it runs already. Returns its address.
  std::string start_ucx(const std::string& devices, bool needs_rdma);

  std::shared_ptr<Peer> meet(const PeerCard& card);
  void learn_ucx_address(Peer& peer, std::string address);

  // Frames for an endpoint are kept from when it is added until it is removed.
  void add_endpoint(EndpointId endpoint);
  void remove_endpoint(EndpointId endpoint, std::span<const std::shared_ptr<Peer>> peers);
  std::unique_ptr<Link> open_link(const std::shared_ptr<Peer>& peer, NetworkTransport transport,
                                  const Connection::LinkEnds& ends);
  // Whether a link to the peer would need no new connection. If not, nothing has come from it either.
  [[nodiscard]] bool has_data_connection(const Peer& peer, NetworkTransport transport) const;
  // Grows whenever that has become true of some peer. The endpoints are then inspected.
  [[nodiscard]] uint64_t data_connections_made() const { return data_connections_made_; }
  // Returns whether UCX has finished connecting.
  bool connect_ucx(const std::shared_ptr<Peer>& peer);

  // Opens a control connection, so that each process sees the other's death.
  void watch(const std::shared_ptr<Peer>& peer);
  // Only a question opens a connection. Any other note is dropped where there is none.
  void send_note(const std::shared_ptr<Peer>& peer, const NoteHeader& header, std::string_view text);
  [[nodiscard]] Reach reach(const Peer& peer) const;
  [[nodiscard]] Peer::State state_of(const Peer& peer) const;
  [[nodiscard]] std::optional<Error> obstacle() const { return owner_.obstacle(); }

  // For the monitor thread, in turn. The first adds what to sleep on, and shortens `timeout` if need be. The second
  // does what is due, and returns whether the endpoints should look at their peers.
  void prepare(std::vector<pollfd>& interests, Seconds& timeout);
  bool serve(std::span<const pollfd> interests, bool is_tick, const Deliver& deliver);

 private:
  // It has a lock of its own, since connections ask it while they hold theirs.
  class ConnectionOwner final : public Connection::Owner {
   public:
    explicit ConnectionOwner(const Alarm& alarm) : alarm_(alarm) {}

    [[nodiscard]] bool has_endpoint(EndpointId endpoint) const override;
    [[nodiscard]] std::optional<Error> obstacle() const override;
    void wake_monitor() const override { alarm_.ring(); }
    void set_endpoint(EndpointId endpoint, bool exists);
    void set_obstacle(const std::optional<Error>& obstacle);

   private:
    const Alarm& alarm_;
    mutable std::mutex mutex_;
    std::set<EndpointId> endpoints_;
    std::optional<Error> obstacle_;
  };

  std::shared_ptr<Peer> find_or_add(int64_t identity);
  Peer::Control& control_of(const std::shared_ptr<Peer>& peer);
  Peer::Data& tcp_of(const std::shared_ptr<Peer>& peer);
  std::shared_ptr<Connection> ucx_of(Peer& peer);
  void attach(Connection& connection, std::shared_ptr<Wire> wire);
  void admit(Admitted caller);
  void tend(Peer& peer, bool is_check, std::optional<Error>& obstacle);
  void make_connections(bool is_check);
  void read_notes(Peer& peer, std::vector<std::string>& notes);
  std::vector<std::string> read_notes(std::span<const pollfd> interests);
  void part_with(Peer& peer, Peer::State state);
  bool settle_losses(bool is_check);
  void ask_for_tending();
  void serve_data(std::span<const pollfd> interests, bool is_tick);
  void relieve_quiet_connections();
  void close_ucx(int64_t identity);
  void sweep_ucx();
  void relieve_ucx(Ucx& ucx);

  Station own_;
  Listener listener_;
  ConnectionOwner owner_;
  std::shared_ptr<BlockPool> blocks_ = std::make_shared<BlockPool>();

  mutable std::mutex mutex_;
  std::unique_ptr<Ucx> ucx_;
  std::map<int64_t, std::shared_ptr<Connection>> ucx_connections_;  // UCX cannot tell two to one peer apart.
  std::unordered_map<int64_t, std::weak_ptr<Peer>> peers_;
  size_t peers_kept_ = 0;
  std::set<std::shared_ptr<Peer>> connected_;  // Those that have sockets, or are being dialed.
  std::atomic<bool> needs_tending_ = false;
  bool has_lost_a_peer_ = false;
  std::atomic<uint64_t> data_connections_made_ = 0;

  // The monitor thread's own.
  struct Watched {
    std::shared_ptr<Connection> connection;
    size_t interests_end;  // They follow those of the one before.
  };
  size_t dialing_interests_ = 0;  // Where those of the listener and the dialers begin.
  size_t control_interests_ = 0;
  size_t data_interests_ = 0;
  std::vector<Watched> watched_;
  Stopwatch since_check_;
  std::vector<std::shared_ptr<Connection>> watched_ucx_;
  std::optional<Stopwatch> since_ucx_work_;
  uint64_t data_connections_told_ = 0;
};

}  // namespace unisono::impl
