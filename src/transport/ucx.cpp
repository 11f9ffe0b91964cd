// Wires as tagged UCX messages. Long parts go straight from and to the caller's memory, and short ones are gathered in
// buffers of our own.

#include "transport/ucx.h"

#include <fmt/core.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "base/bytes.h"
#include "base/time.h"
#include "cpu/copies.h"
#include "os/library.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

// clang-format off
#define UNISONO_UCX_FUNCTIONS(X) \
  X(ucp_cleanup) X(ucp_config_modify) X(ucp_config_read) X(ucp_config_release) X(ucp_ep_close_nbx) X(ucp_ep_create) \
  X(ucp_get_version_string) X(ucp_init_version) X(ucp_request_check_status) X(ucp_request_free) \
  X(ucp_tag_msg_recv_nbx) X(ucp_tag_probe_nb) X(ucp_tag_send_sync_nbx) X(ucp_worker_create) X(ucp_worker_destroy) \
  X(ucp_worker_get_address) X(ucp_worker_progress) X(ucp_worker_release_address) X(ucs_log_push_handler) \
  X(ucs_status_string) X(ucp_tag_recv_nbx) X(ucp_worker_arm) X(ucp_worker_get_efd) \
  X(ucp_context_print_info) X(ucp_request_cancel) X(ucs_debug_disable_signal)
// clang-format on

struct Api {
  UNISONO_UCX_FUNCTIONS(UNISONO_FUNCTION_MEMBER)
};

ucs_log_func_rc_t log_to_standard_error(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                        ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                                        const char* format, va_list arguments) {
  std::array<char, kKiB> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  // Unlike fprintf it writes the line at once, and unlike fmt it cannot throw into UCX.
  if (level <= UCS_LOG_LEVEL_ERROR) dprintf(STDERR_FILENO, "unisono: UCX: %s\n", text.data());
  return UCS_LOG_FUNC_RC_STOP;
}

std::array<sighandler_t, 32> signal_handlers() {
  std::array<sighandler_t, 32> handlers{};
  for (int signal = 1; signal < std::ssize(handlers); ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    handlers[signal] = action.sa_handler;
  }
  return handlers;
}

const Api& api() {
  static const Api functions = [] {
    const bool ours_alone = !LibraryWatch("libucs.so").loaded();
    const std::array before = signal_handlers();
    const Library library("libucp.so.0");
    Api found{};
    UNISONO_UCX_FUNCTIONS(UNISONO_FIND_FUNCTION)
    // UCX takes over SIGHUP, SIGSEGV and others as it is loaded. They are the program's.
    const std::array after = signal_handlers();
    for (int signal = 1; signal < std::ssize(after) && secure_getenv("UCX_HANDLE_ERRORS") == nullptr; ++signal) {
      if (after[signal] != before[signal]) found.ucs_debug_disable_signal(signal);
    }
    // Left alone, UCX logs to standard output.
    if (ours_alone && secure_getenv("UCX_LOG_LEVEL") == nullptr) found.ucs_log_push_handler(log_to_standard_error);
    return found;
  }();
  return functions;
}

void check(ucs_status_t status, const char* action) {
  if (status != UCS_OK) fail(UNISONO_SYSTEM_ERROR, "UCX cannot {}: {}", action, api().ucs_status_string(status));
}

// A message on its way out or in.
struct UcxTransfer {
  std::vector<std::byte> storage;
  size_t bytes = 0;
  void* request = nullptr;
  bool has_failed = false;  // For good.

  void make_room() { storage.resize(std::max(storage.size(), bytes)); }
};

struct UcxPeer {
  ucp_ep_h endpoint = nullptr;
  ucs_status_t status = UCS_OK;
  std::deque<UcxTransfer> sent;
  UcxTransfer received;
  std::deque<UcxTransfer> set_aside;  // Messages that come after `received`.
  UcxTransfer lent;                   // A send from the caller's memory.
  bool greeted = false;
  std::array<UcxTransfer, 2> greetings;
  UcxTransfer closing;

  void begin(UcxTransfer& transfer, ucs_status_ptr_t result) {
    if (UCS_PTR_IS_ERR(result)) status = UCS_PTR_STATUS(result);
    transfer.has_failed |= UCS_PTR_IS_ERR(result);
    transfer.request = UCS_PTR_IS_PTR(result) ? result : nullptr;
  }

  bool is_over(UcxTransfer& transfer) {
    if (transfer.request == nullptr) return true;
    const ucs_status_t result = api().ucp_request_check_status(transfer.request);
    if (result == UCS_INPROGRESS) return false;
    if (result != UCS_OK) status = result;
    transfer.has_failed |= result != UCS_OK;
    api().ucp_request_free(std::exchange(transfer.request, nullptr));
    return true;
  }

  bool is_idle() {
    const auto over = [&](UcxTransfer& transfer) { return is_over(transfer); };
    return over(greetings[0]) && over(greetings[1]) && over(received) && over(lent) &&
           std::ranges::all_of(sent, over) && std::ranges::all_of(set_aside, over);
  }

  // With force, which ends all transfers, unless none is under way and `may_be_orderly`.
  void close(bool may_be_orderly) {
    const bool is_orderly = may_be_orderly && is_idle() && status == UCS_OK;
    const ucp_request_param_t how{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = is_orderly ? 0U : unsigned{UCP_EP_CLOSE_FLAG_FORCE}};
    if (endpoint != nullptr) begin(closing, api().ucp_ep_close_nbx(std::exchange(endpoint, nullptr), &how));
    if (status == UCS_OK) status = UCS_ERR_CANCELED;
  }

  bool is_closed(ucp_worker_h worker) {
    if (greetings[1].request != nullptr) api().ucp_request_cancel(worker, greetings[1].request);
    return is_over(closing) && is_idle();
  }
};

// Data has its sender's identity as its tag, which is never negative. A greeting has the complement.
class Worker final : public Ucx {
 public:
  Worker(int64_t identity, std::string devices);
  ~Worker() override;

  [[nodiscard]] std::string own_address() const override;
  [[nodiscard]] bool has_rdma() const override;
  std::unique_ptr<Wire> open(int64_t peer, const std::string& address) override;
  void close(int64_t peer) override;
  [[nodiscard]] bool has_failed(int64_t peer) const override;
  bool greet(int64_t peer) override;
  bool progress() override;
  std::optional<pollfd> arm() override;
  std::optional<int64_t> waiting_sender() override;

  // Returns whether all have closed.
  bool close_all();
  // Returns whether it can serve a new network with these devices, and does so from now on.
  bool take_over(int64_t identity, const std::string& devices);
  [[nodiscard]] bool was_taken_over() const { return was_taken_over_; }

 private:
  friend class UcxWire;

  bool step() { return !is_wedged_ && api().ucp_worker_progress(worker_.get()) != 0; }

  void set_messages_aside() noexcept;

  int64_t identity_;
  std::string devices_;
  uint64_t home_ = process_identity() ^ network_identity();
  mutable std::mutex mutex_;
  bool used_ = false;
  bool was_taken_over_ = false;
  bool is_wedged_ = false;  // It holds on to memory that is no longer its own, and so must never run again.
  // Their buffers outlive the worker.
  std::map<int64_t, std::shared_ptr<UcxPeer>> peers_;
  std::list<std::shared_ptr<UcxPeer>> closing_;
  std::shared_ptr<ucp_context> context_;
  std::shared_ptr<ucp_worker> worker_;
  int events_ = -1;
};

class UcxWire final : public Wire {
 public:
  UcxWire(Worker& owner, std::shared_ptr<UcxPeer> remote, int64_t peer)
      : owner_(owner), share_(std::move(remote)), remote_(*share_), peer_(peer) {}

  size_t send(std::span<const iovec> parts) override { return transmit(parts, SIZE_MAX); }
  size_t send_in_place(std::span<const iovec> parts) override { return transmit(parts, kShortestInPlace); }
  size_t receive(std::byte* data, size_t capacity) override { return take({data, capacity}, SIZE_MAX); }
  size_t receive_in_place(std::byte* data, size_t capacity) override {
    return take({data, capacity}, kShortestInPlace);
  }

  void let_go_of_sent() override {
    std::unique_lock lock(owner_.mutex_);
    finish(remote_.lent, lock);
  }

  // The message is then handed on as if it had come to our own buffer.
  void let_go_of_room() override {
    std::unique_lock lock(owner_.mutex_);
    if (room_ == nullptr) return;
    UcxTransfer& received = remote_.received;
    finish(received, lock);
    try {
      if (has_arrived()) received.storage.assign(room_, room_ + received.bytes);
    } catch (const std::bad_alloc&) {
      remote_.status = UCS_ERR_NO_MEMORY;
      received.has_failed = true;
    }
    room_ = nullptr;
  }

  size_t unacknowledged() override {
    const std::scoped_lock lock(owner_.mutex_);
    retire();
    size_t bytes = 0;
    for (const UcxTransfer& transfer : remote_.sent) bytes += transfer.bytes;
    return bytes;
  }

  // Even one message is, since its sender cannot leave before it is matched.
  bool is_backed_up() override { return true; }

  [[nodiscard]] std::string problem() const override {
    const std::scoped_lock lock(owner_.mutex_);
    if (owner_.is_wedged_) return "UCX would not end a transfer";
    return remote_.status == UCS_OK ? "" : std::string("UCX: ") + api().ucs_status_string(remote_.status);
  }

 private:
  // Below it, a copy costs less than the round trip that a transfer in place waits for.
  static constexpr size_t kShortestInPlace = 128 * kKiB;

  void retire() {
    owner_.used_ = true;
    owner_.step();
    for (; !remote_.sent.empty() && remote_.is_over(remote_.sent.front()); remote_.sent.pop_front())
      spare_ = std::move(remote_.sent.front().storage);
  }

  // A synchronous send completes once it is matched, which keeps a fast sender from filling the receiver's memory.
  void post(UcxTransfer& transfer, const void* data) {
    const ucp_request_param_t defaults{};
    remote_.begin(transfer, api().ucp_tag_send_sync_nbx(remote_.endpoint, data, transfer.bytes,
                                                        ucp_tag_t(owner_.identity_), &defaults));
  }

  size_t send_copy(std::span<const iovec> parts, size_t bytes) {
    UcxTransfer& transfer = remote_.sent.emplace_back(UcxTransfer{std::move(spare_), bytes});
    transfer.make_room();
    for (size_t done = 0; done < bytes; parts = parts.subspan(1)) {
      const size_t count = std::min(parts.front().iov_len, bytes - done);
      copy_plain(&transfer.storage[done], static_cast<const std::byte*>(parts.front().iov_base), count);
      done += count;
    }
    post(transfer, transfer.storage.data());
    return bytes;
  }

  // The short parts at the start are copied. A long one behind them counts as sent only once it has arrived.
  size_t transmit(std::span<const iovec> parts, size_t shortest_in_place) {
    constexpr size_t kLongestCopy = 256 * kKiB;
    constexpr size_t kMostInFlight = 4;
    const std::scoped_lock lock(owner_.mutex_);
    retire();
    UcxTransfer& lent = remote_.lent;
    if (!remote_.is_over(lent) || lent.has_failed) return 0;
    if (lent.bytes != 0) return std::exchange(lent.bytes, 0);
    if (remote_.sent.size() == kMostInFlight || remote_.status != UCS_OK || owner_.is_wedged_) return 0;
    const auto long_one =
        std::ranges::find_if(parts, [&](const iovec& part) { return part.iov_len >= shortest_in_place; });
    size_t bytes = 0;
    for (const iovec& part : std::span(parts.begin(), long_one)) bytes += part.iov_len;
    const size_t copied = bytes == 0 ? 0 : send_copy(parts, std::min(bytes, kLongestCopy));
    if (long_one != parts.end() && copied == bytes) {
      lent.bytes = long_one->iov_len;
      post(lent, long_one->iov_base);
    }
    return copied;
  }

  // Nothing is handed on after a message that did not arrive whole.
  bool has_arrived() { return remote_.is_over(remote_.received) && !remote_.received.has_failed; }

  // Returns whether there was a message.
  bool begin_receive(std::span<std::byte> room, size_t shortest_in_place) {
    if (!remote_.set_aside.empty()) {
      remote_.received = std::move(remote_.set_aside.front());
      remote_.set_aside.pop_front();
      taken_ = 0;
      return true;
    }
    if (remote_.endpoint == nullptr || owner_.is_wedged_) return false;
    ucp_tag_recv_info_t found{};
    ucp_tag_message_h message =
        api().ucp_tag_probe_nb(owner_.worker_.get(), ucp_tag_t(peer_), ~ucp_tag_t{0}, 1, &found);
    if (message == nullptr) return false;
    UcxTransfer& received = remote_.received;
    taken_ = 0;
    received.bytes = found.length;
    if (shortest_in_place <= found.length && found.length <= room.size()) room_ = room.data();
    if (room_ == nullptr) received.make_room();
    const ucp_request_param_t defaults{};
    remote_.begin(received,
                  api().ucp_tag_msg_recv_nbx(owner_.worker_.get(), room_ != nullptr ? room_ : received.storage.data(),
                                             found.length, message, &defaults));
    return true;
  }

  size_t take(std::span<std::byte> room, size_t shortest_in_place) {
    const std::scoped_lock lock(owner_.mutex_);
    const UcxTransfer& received = remote_.received;
    if (taken_ == received.bytes || received.request != nullptr) retire();
    if ((taken_ == received.bytes && !begin_receive(room, shortest_in_place)) || !has_arrived()) return 0;
    if (std::exchange(room_, nullptr) != nullptr) return taken_ = received.bytes;
    const size_t bytes = std::min(room.size(), received.bytes - taken_);
    copy_plain(room.data(), &received.storage[taken_], bytes);
    taken_ += bytes;
    return bytes;
  }

  // UCX cannot take back a transfer that it has begun. A peer that runs ends it within a tick of its monitor. With one
  // that does not, only closing the endpoint does.
  void finish(UcxTransfer& transfer, std::unique_lock<std::mutex>& lock) {
    constexpr Seconds kLongestWait = 2s;
    const auto is_running = [&] {
      return transfer.request != nullptr && api().ucp_request_check_status(transfer.request) == UCS_INPROGRESS;
    };
    for (const Stopwatch stopwatch; is_running() && !owner_.is_wedged_; lock.lock()) {
      if (stopwatch.elapsed() >= kLongestWait) remote_.close(false);
      owner_.is_wedged_ = stopwatch.elapsed() >= 2 * kLongestWait;
      // Ranks that fail together all wait here, each with a connection locked that its monitor would have to serve.
      owner_.set_messages_aside();
      const bool has_moved = owner_.step();
      lock.unlock();
      if (!has_moved) wait_for_any({}, 100us);
    }
  }

  Worker& owner_;
  std::shared_ptr<UcxPeer> share_;
  UcxPeer& remote_;
  int64_t peer_;
  size_t taken_ = 0;
  std::byte* room_ = nullptr;  // Where the message that is arriving goes, if that is the caller's memory.
  std::vector<std::byte> spare_;
};

Worker::Worker(int64_t identity, std::string devices) : identity_(identity), devices_(std::move(devices)) {
  ucp_config_t* config = nullptr;
  check(api().ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::shared_ptr<ucp_config_t> config_owner(config, api().ucp_config_release);
  if (!devices_.empty() && secure_getenv("UCX_NET_DEVICES") == nullptr) {
    check(api().ucp_config_modify(config, "NET_DEVICES", devices_.c_str()), "select the interface");
  }
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  check(api().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &features, config, &context), "start");
  context_.reset(context, api().ucp_cleanup);
  const ucp_worker_params_t threading{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(api().ucp_worker_create(context, &threading, &worker), "create a worker");
  worker_.reset(worker, api().ucp_worker_destroy);
  check(api().ucp_worker_get_efd(worker, &events_), "get a descriptor to sleep on");
}

// What the links' credit allows is the most that can pile up.
void Worker::set_messages_aside() noexcept {
  for (const auto& [peer, remote] : peers_) {
    ucp_tag_recv_info_t found{};
    const auto probe = [&, tag = ucp_tag_t(peer)](int removes) {
      return api().ucp_tag_probe_nb(worker_.get(), tag, ~ucp_tag_t{0}, removes, &found);
    };
    if (is_wedged_ || remote->endpoint == nullptr || probe(0) == nullptr) continue;
    try {
      remote->set_aside.push_back({std::vector<std::byte>(found.length), found.length});
    } catch (const std::bad_alloc&) {
      return;
    }
    UcxTransfer& transfer = remote->set_aside.back();
    const ucp_request_param_t defaults{};
    remote->begin(transfer, api().ucp_tag_msg_recv_nbx(worker_.get(), transfer.storage.data(), transfer.bytes, probe(1),
                                                       &defaults));
  }
}

// An orderly close sends the last acknowledgements, but needs the peer, so it gets only a moment.
bool Worker::close_all() {
  for (auto& [peer, remote] : std::exchange(peers_, {})) {
    if (!is_wedged_) remote->close(true);
    closing_.push_back(remote);
  }
  for (const Stopwatch stopwatch; !closing_.empty() && stopwatch.elapsed() < 200ms; sched_yield()) progress();
  return closing_.empty();
}

// UCX aborts the process if a worker is destroyed with requests in flight.
Worker::~Worker() {
  if (!close_all() || is_wedged_) std::ignore = new (std::nothrow) std::tuple(std::move(closing_), context_, worker_);
}

bool Worker::take_over(int64_t identity, const std::string& devices) {
  if (is_wedged_ || devices != devices_ || home_ != (process_identity() ^ network_identity())) return false;
  identity_ = identity;
  was_taken_over_ = true;
  return true;
}

bool Worker::has_rdma() const {
  char* text = nullptr;
  size_t length = 0;
  FILE* const stream = open_memstream(&text, &length);
  if (stream == nullptr) fail_system("ask UCX for its devices");
  api().ucp_context_print_info(context_.get(), stream);
  std::ignore = fclose(stream);
  const std::unique_ptr<char, void (*)(void*)> owner(text, free);
  // A line for each resource ends in its transport and device, such as rc_mlx5/mlx5_0:1.
  return std::ranges::any_of(std::array{" rc_", " dc_", " ud_", " srd/"}, [&](const char* transport) {
    return std::string_view(text, length).find(transport) != std::string_view::npos;
  });
}

std::string Worker::own_address() const {
  const std::scoped_lock lock(mutex_);
  ucp_address_t* address = nullptr;
  size_t length = 0;
  check(api().ucp_worker_get_address(worker_.get(), &address, &length), "get its address");
  std::string bytes(reinterpret_cast<const char*>(address), length);
  api().ucp_worker_release_address(worker_.get(), address);
  return bytes;
}

std::unique_ptr<Wire> Worker::open(int64_t peer, const std::string& address) {
  const std::scoped_lock lock(mutex_);
  UcxPeer& remote = *(peers_[peer] = std::make_shared<UcxPeer>());
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {[](void* broken, ucp_ep_h, ucs_status_t status) {
                                                 static_cast<UcxPeer*>(broken)->status = status;
                                               },
                                               &remote}};
  remote.status = api().ucp_ep_create(worker_.get(), &params, &remote.endpoint);
  return std::make_unique<UcxWire>(*this, peers_[peer], peer);
}

void Worker::close(int64_t peer) {
  const std::scoped_lock lock(mutex_);
  const auto entry = peers_.extract(peer);
  if (!entry) return;
  if (!is_wedged_) entry.mapped()->close(false);
  closing_.push_back(entry.mapped());
}

bool Worker::has_failed(int64_t peer) const {
  const std::scoped_lock lock(mutex_);
  return peers_.at(peer)->status != UCS_OK;
}

// Only a message that is acknowledged, each way, shows that UCX has finished its own handshake.
bool Worker::greet(int64_t peer) {
  const std::scoped_lock lock(mutex_);
  const auto found = peers_.find(peer);
  if (found == peers_.end()) return true;
  UcxPeer& remote = *found->second;
  used_ = true;
  const ucp_request_param_t defaults{};
  if (remote.status == UCS_OK && !std::exchange(remote.greeted, true)) {
    remote.begin(remote.greetings[0],
                 api().ucp_tag_send_sync_nbx(remote.endpoint, nullptr, 0, ~ucp_tag_t(identity_), &defaults));
    remote.begin(remote.greetings[1],
                 api().ucp_tag_recv_nbx(worker_.get(), nullptr, 0, ~ucp_tag_t(peer), ~ucp_tag_t{0}, &defaults));
  }
  step();
  return remote.is_over(remote.greetings[0]) && remote.is_over(remote.greetings[1]);
}

std::optional<pollfd> Worker::arm() {
  const std::scoped_lock lock(mutex_);
  if (api().ucp_worker_arm(worker_.get()) == UCS_ERR_BUSY) return std::nullopt;
  return pollfd{events_, POLLIN, 0};
}

std::optional<int64_t> Worker::waiting_sender() {
  constexpr ucp_tag_t kSignBit = ucp_tag_t{1} << 63;
  const std::scoped_lock lock(mutex_);
  ucp_tag_recv_info_t found{};
  if (api().ucp_tag_probe_nb(worker_.get(), 0, kSignBit, 0, &found) == nullptr) return std::nullopt;
  return int64_t(found.sender_tag);
}

bool Worker::progress() {
  constexpr int kMostSteps = 64;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return true;
  int steps = 0;
  while (steps < kMostSteps && step()) ++steps;
  std::erase_if(closing_, [&](const std::shared_ptr<UcxPeer>& remote) { return remote->is_closed(worker_.get()); });
  return std::exchange(used_, false) || steps != 0;
}

struct SpareWorkers {
  // Never destroyed, and neither are they.
  static SpareWorkers& of_this_process() {
    static auto* const spares = new SpareWorkers;
    return *spares;
  }

  std::mutex mutex;
  std::list<std::unique_ptr<Worker>> workers;
};

}  // namespace

std::unique_ptr<Ucx> Ucx::create(int64_t identity, const std::string& devices) {
  SpareWorkers& spares = SpareWorkers::of_this_process();
  std::unique_lock lock(spares.mutex);
  for (std::unique_ptr<Worker>& worker : spares.workers) {
    if (!worker->take_over(identity, devices)) continue;
    std::unique_ptr<Ucx> taken = std::move(worker);
    spares.workers.remove(nullptr);
    return taken;
  }
  lock.unlock();
  return std::make_unique<Worker>(identity, devices);
}

void Ucx::destroy(std::unique_ptr<Ucx> ucx, bool has_lost_a_peer) {
  std::unique_ptr<Worker> worker(static_cast<Worker*>(ucx.release()));
  if (!has_lost_a_peer && !worker->was_taken_over()) return;
  worker->close_all();
  SpareWorkers& spares = SpareWorkers::of_this_process();
  const std::scoped_lock lock(spares.mutex);
  spares.workers.push_back(std::move(worker));
}

std::string Ucx::describe() {
  try {
    return api().ucp_get_version_string();
  } catch (const Error& error) {
    return fmt::format("not found ({})", error.what());
  }
}

}  // namespace unisono::impl
