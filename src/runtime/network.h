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
// Each peer has control connections, which carry notes and show a death at once, and one connection for all data.
class Network {
 public:
  using Deliver = std::function<void(const NoteHeader& header, std::string_view text)>;

  // What is known of the way to a peer.
  struct Reach {
    Peer::State state;
    bool is_connected;
    bool machine_answers;  // A stopped process's machine still acknowledges what is sent. Across a cut link nothing
                           // does.
    std::string problems;
  };

  // It listens on `interfaces`: on the first only, if the user `named` them.
  Network(std::vector<Interface> interfaces, bool named, const Alarm& monitor_alarm);
  ~Network();

  // For any thread:
  [[nodiscard]] const PeerCard& card() const { return card_; }
  [[nodiscard]] Interface interface_towards(const Peer& peer) const;
  // Starts the UCX worker, unless it runs already. Returns its address.
  std::string start_ucx(const std::string& device);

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
  // does what is due, and returns whether a peer was lost or a data connection made.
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
  void dial(const std::shared_ptr<Peer>& peer, Purpose purpose);
  std::shared_ptr<Connection> connection_to(const std::shared_ptr<Peer>& peer, NetworkTransport transport);
  void attach(Connection& connection, std::unique_ptr<Wire> wire);
  void adopt(const std::shared_ptr<Peer>& peer, Purpose purpose, Socket socket, bool is_dialed);
  bool advance_dialer(const std::shared_ptr<Peer>& peer, Purpose purpose, Dialer& dialer,
                      std::optional<Error>& obstacle);
  void make_connections();
  std::vector<std::string> read_notes(std::span<const pollfd> interests);
  bool settle_losses();
  void serve_data(std::span<const pollfd> interests, bool is_tick);
  void relieve_quiet_connections();
  void relieve_ucx(Ucx& ucx);

  std::vector<Interface> interfaces_;
  PeerCard card_;
  Listener listener_;
  ConnectionOwner owner_;

  mutable std::mutex mutex_;
  std::unique_ptr<Ucx> ucx_;
  std::map<int64_t, std::shared_ptr<Connection>> ucx_connections_;  // UCX cannot tell two to one peer apart.
  std::unordered_map<int64_t, std::weak_ptr<Peer>> peers_;
  size_t peers_kept_ = 0;
  std::set<std::shared_ptr<Peer>> connected_;  // Those that have sockets.
  bool has_lost_a_peer_ = false;
  std::atomic<uint64_t> data_connections_made_ = 0;

  // The monitor thread's own.
  size_t own_interests_ = 0;   // Where those of the listener, the dialers and the control connections begin.
  size_t data_interests_ = 0;  // One for each of `watched_`.
  std::vector<std::shared_ptr<Connection>> watched_;
  std::vector<std::shared_ptr<Connection>> watched_ucx_;
  std::optional<Stopwatch> since_ucx_work_;
  uint64_t data_connections_told_ = 0;
};

}  // namespace unisono::impl
