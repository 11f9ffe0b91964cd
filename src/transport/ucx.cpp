// Wires as tagged UCX messages. Bytes pass through buffers of our own, since a transfer that UCX has begun cannot be
// taken back, and a failed call must let go of the caller's memory at once.

#include "transport/ucx.h"

#include <fmt/core.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/bytes.h"
#include "base/time.h"
#include "cpu/copies.h"
#include "os/library.h"

namespace unisono::impl {
namespace {

// clang-format off
#define UNISONO_UCX_FUNCTIONS(X) \
  X(ucp_cleanup) X(ucp_config_modify) X(ucp_config_read) X(ucp_config_release) X(ucp_ep_close_nbx) X(ucp_ep_create) \
  X(ucp_get_version_string) X(ucp_init_version) X(ucp_request_check_status) X(ucp_request_free) \
  X(ucp_tag_msg_recv_nbx) X(ucp_tag_probe_nb) X(ucp_tag_send_sync_nbx) X(ucp_worker_create) X(ucp_worker_destroy) \
  X(ucp_worker_get_address) X(ucp_worker_progress) X(ucp_worker_release_address) X(ucs_log_push_handler) \
  X(ucs_status_string) X(ucp_tag_recv_nbx) X(ucp_worker_arm) X(ucp_worker_get_efd)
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

const Api& api() {
  static const Api functions = [] {
    const bool ours_alone = !LibraryWatch("libucs.so").loaded();
    const Library library("libucp.so.0");
    Api found{};
    UNISONO_UCX_FUNCTIONS(UNISONO_FIND_FUNCTION)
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

  void make_room() { storage.resize(std::max(storage.size(), bytes)); }
};

struct UcxPeer {
  ucp_ep_h endpoint = nullptr;
  ucs_status_t status = UCS_OK;
  std::deque<UcxTransfer> sent;
  UcxTransfer received;
  bool greeted = false;
  std::array<UcxTransfer, 2> greetings;
  UcxTransfer closing;

  void begin(UcxTransfer& transfer, ucs_status_ptr_t result) {
    if (UCS_PTR_IS_ERR(result)) status = UCS_PTR_STATUS(result);
    transfer.request = UCS_PTR_IS_PTR(result) ? result : nullptr;
  }

  bool is_over(UcxTransfer& transfer) {
    if (transfer.request == nullptr) return true;
    const ucs_status_t result = api().ucp_request_check_status(transfer.request);
    if (result == UCS_INPROGRESS) return false;
    if (result != UCS_OK) status = result;
    api().ucp_request_free(std::exchange(transfer.request, nullptr));
    return true;
  }

  bool is_idle() {
    const auto over = [&](UcxTransfer& transfer) { return is_over(transfer); };
    return over(greetings[0]) && over(greetings[1]) && over(received) && std::all_of(sent.begin(), sent.end(), over);
  }
};

// Data has its sender's identity as its tag, which is never negative. A greeting has the complement.
class Worker final : public Ucx {
 public:
  Worker(int64_t identity, const std::string& device);
  ~Worker() override;

  [[nodiscard]] std::string own_address() const override;
  std::unique_ptr<Wire> open(int64_t peer, const std::string& address) override;
  bool greet(int64_t peer) override;
  bool progress() override;
  std::optional<pollfd> arm() override;
  std::optional<int64_t> waiting_sender() override;

 private:
  friend class UcxWire;

  int64_t identity_;
  mutable std::mutex mutex_;
  bool used_ = false;
  std::map<int64_t, UcxPeer> peers_;  // Their buffers outlive the worker.
  std::shared_ptr<ucp_context> context_;
  std::shared_ptr<ucp_worker> worker_;
  int events_ = -1;
};

class UcxWire final : public Wire {
 public:
  UcxWire(Worker& owner, UcxPeer& remote, int64_t peer)
      : owner_(owner), remote_(remote), peer_(peer), sent_(remote.sent), received_(remote.received) {}

  // A synchronous send completes once it is matched, which keeps a fast sender from filling the receiver's memory.
  size_t send(std::span<const iovec> parts) override {
    constexpr size_t kLongestTransfer = 256 * kKiB;
    constexpr size_t kMostInFlight = 4;
    const std::scoped_lock lock(owner_.mutex_);
    retire();
    if (sent_.size() == kMostInFlight || remote_.status != UCS_OK) return 0;
    UcxTransfer& transfer = sent_.emplace_back(UcxTransfer{std::move(spare_)});
    for (const iovec& part : parts) transfer.bytes += part.iov_len;
    transfer.bytes = std::min(transfer.bytes, kLongestTransfer);
    transfer.make_room();
    for (size_t done = 0; done < transfer.bytes; parts = parts.subspan(1)) {
      const size_t bytes = std::min(parts.front().iov_len, transfer.bytes - done);
      copy_plain(&transfer.storage[done], static_cast<const std::byte*>(parts.front().iov_base), bytes);
      done += bytes;
    }
    const ucp_request_param_t defaults{};
    remote_.begin(transfer, api().ucp_tag_send_sync_nbx(remote_.endpoint, transfer.storage.data(), transfer.bytes,
                                                        ucp_tag_t(owner_.identity_), &defaults));
    return transfer.bytes;
  }

  size_t receive(std::byte* data, size_t capacity) override {
    const std::scoped_lock lock(owner_.mutex_);
    if (taken_ == received_.bytes || received_.request != nullptr) retire();
    if (taken_ == received_.bytes) {
      ucp_tag_recv_info_t found{};
      ucp_tag_message_h message =
          api().ucp_tag_probe_nb(owner_.worker_.get(), ucp_tag_t(peer_), ~ucp_tag_t{0}, 1, &found);
      if (message == nullptr) return 0;
      taken_ = 0;
      received_.bytes = found.length;
      received_.make_room();
      const ucp_request_param_t defaults{};
      const ucs_status_t before = remote_.status;
      remote_.begin(received_, api().ucp_tag_msg_recv_nbx(owner_.worker_.get(), received_.storage.data(), found.length,
                                                          message, &defaults));
      lost_ |= remote_.status != before;
    }
    const ucs_status_t result =
        received_.request != nullptr ? api().ucp_request_check_status(received_.request) : UCS_OK;
    lost_ |= result != UCS_OK && result != UCS_INPROGRESS;
    if (result == UCS_INPROGRESS || !remote_.is_over(received_) || lost_) return 0;
    const size_t bytes = std::min(capacity, received_.bytes - taken_);
    copy_plain(data, &received_.storage[taken_], bytes);
    taken_ += bytes;
    return bytes;
  }

  size_t unacknowledged() override {
    const std::scoped_lock lock(owner_.mutex_);
    retire();
    size_t bytes = 0;
    for (const UcxTransfer& transfer : sent_) bytes += transfer.bytes;
    return bytes;
  }

  // Even one message is, since its sender cannot leave before it is matched.
  bool is_backed_up() override { return true; }

  [[nodiscard]] std::string problem() const override {
    const std::scoped_lock lock(owner_.mutex_);
    return remote_.status == UCS_OK ? "" : std::string("UCX: ") + api().ucs_status_string(remote_.status);
  }

 private:
  void retire() {
    owner_.used_ = true;
    api().ucp_worker_progress(owner_.worker_.get());
    for (; !sent_.empty() && remote_.is_over(sent_.front()); sent_.pop_front())
      spare_ = std::move(sent_.front().storage);
  }

  Worker& owner_;
  UcxPeer& remote_;
  int64_t peer_;
  std::deque<UcxTransfer>& sent_;
  UcxTransfer& received_;
  size_t taken_ = 0;
  bool lost_ = false;  // A message did not arrive whole, so nothing after it may be handed on.
  std::vector<std::byte> spare_;
};

Worker::Worker(int64_t identity, const std::string& device) : identity_(identity) {
  ucp_config_t* config = nullptr;
  check(api().ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::shared_ptr<ucp_config_t> config_owner(config, api().ucp_config_release);
  if (!device.empty() && secure_getenv("UCX_NET_DEVICES") == nullptr) {
    check(api().ucp_config_modify(config, "NET_DEVICES", device.c_str()), "select the interface");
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

// An orderly close sends the last acknowledgements, but needs the peer, so it gets only a moment.
Worker::~Worker() {
  for (auto& [peer, remote] : peers_) {
    const ucp_request_param_t how{
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags = remote.is_idle() && remote.status == UCS_OK ? 0U : unsigned{UCP_EP_CLOSE_FLAG_FORCE}};
    if (remote.endpoint != nullptr) remote.begin(remote.closing, api().ucp_ep_close_nbx(remote.endpoint, &how));
  }
  const Stopwatch stopwatch;
  bool all_closed = true;
  for (auto& [peer, remote] : peers_) {
    const auto closed = [&open = remote] { return open.is_over(open.closing) && open.is_idle(); };
    for (; !closed() && stopwatch.elapsed() < 200ms; sched_yield()) api().ucp_worker_progress(worker_.get());
    all_closed &= closed();
  }
  // UCX aborts the process if a worker is destroyed with requests in flight.
  if (!all_closed) std::ignore = new (std::nothrow) std::tuple(std::move(peers_), context_, worker_);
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
  UcxPeer& remote = peers_[peer];
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {[](void* broken, ucp_ep_h, ucs_status_t status) {
                                                 static_cast<UcxPeer*>(broken)->status = status;
                                               },
                                               &remote}};
  remote.status = api().ucp_ep_create(worker_.get(), &params, &remote.endpoint);
  return std::make_unique<UcxWire>(*this, remote, peer);
}

// Only a message that is acknowledged, each way, shows that UCX has finished its own handshake.
bool Worker::greet(int64_t peer) {
  const std::scoped_lock lock(mutex_);
  UcxPeer& remote = peers_.at(peer);
  used_ = true;
  const ucp_request_param_t defaults{};
  if (remote.status == UCS_OK && !std::exchange(remote.greeted, true)) {
    remote.begin(remote.greetings[0],
                 api().ucp_tag_send_sync_nbx(remote.endpoint, nullptr, 0, ~ucp_tag_t(identity_), &defaults));
    remote.begin(remote.greetings[1],
                 api().ucp_tag_recv_nbx(worker_.get(), nullptr, 0, ~ucp_tag_t(peer), ~ucp_tag_t{0}, &defaults));
  }
  api().ucp_worker_progress(worker_.get());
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
  while (steps < kMostSteps && api().ucp_worker_progress(worker_.get()) != 0) ++steps;
  return std::exchange(used_, false) || steps != 0;
}

}  // namespace

std::unique_ptr<Ucx> Ucx::create(int64_t identity, const std::string& device) {
  return std::make_unique<Worker>(identity, device);
}

std::string Ucx::describe() {
  try {
    return api().ucp_get_version_string();
  } catch (const Error& error) {
    return fmt::format("not found ({})", error.what());
  }
}

}  // namespace unisono::impl
