#include "transport/ucx/worker.h"

#include "base/time.h"
#include "transport/ucx/wire.h"

namespace unisono::impl {
namespace {

void check(ucs_status_t status, const char* action) {
  if (status != UCS_OK) fail(UNISONO_SYSTEM_ERROR, "UCX cannot {}: {}", action, ucx_api().ucs_status_string(status));
}

struct SpareWorkers {
  // Never destroyed, and neither are they.
  static SpareWorkers& of_this_process() {
    static auto* const spares = new SpareWorkers;
    return *spares;
  }

  std::mutex mutex;
  std::list<std::unique_ptr<UcxWorker>> workers;
};

}  // namespace

UcxWorker::UcxWorker(int64_t identity, std::string devices) : identity_(identity), devices_(std::move(devices)) {
  ucp_config_t* config = nullptr;
  check(ucx_api().ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::shared_ptr<ucp_config_t> config_owner(config, ucx_api().ucp_config_release);
  if (!devices_.empty() && secure_getenv("UCX_NET_DEVICES") == nullptr) {
    check(ucx_api().ucp_config_modify(config, "NET_DEVICES", devices_.c_str()), "select the interface");
  }
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  check(ucx_api().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &features, config, &context), "start");
  context_.reset(context, ucx_api().ucp_cleanup);
  const ucp_worker_params_t threading{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(ucx_api().ucp_worker_create(context, &threading, &worker), "create a worker");
  worker_.reset(worker, ucx_api().ucp_worker_destroy);
  check(ucx_api().ucp_worker_get_efd(worker, &events_), "get a descriptor to sleep on");
}

// What the links' credit allows is the most that can pile up.
void UcxWorker::set_messages_aside() noexcept {
  for (const auto& [peer, remote] : peers_) {
    ucp_tag_recv_info_t found{};
    const auto probe = [&, tag = ucp_tag_t(peer)](int removes) {
      return ucx_api().ucp_tag_probe_nb(worker_.get(), tag, ~ucp_tag_t{0}, removes, &found);
    };
    if (is_wedged_ || remote->endpoint == nullptr || probe(0) == nullptr) continue;
    try {
      remote->set_aside.push_back({std::vector<std::byte>(found.length), found.length});
    } catch (const std::bad_alloc&) {
      return;
    }
    UcxTransfer& transfer = remote->set_aside.back();
    const ucp_request_param_t defaults{};
    remote->begin(transfer, ucx_api().ucp_tag_msg_recv_nbx(worker_.get(), transfer.storage.data(), transfer.bytes,
                                                           probe(1), &defaults));
  }
}

// An orderly close sends the last acknowledgements, but needs the peer, so it gets only a moment.
bool UcxWorker::close_all() {
  for (auto& [peer, remote] : std::exchange(peers_, {})) {
    if (!is_wedged_) remote->close(true);
    closing_.push_back(remote);
  }
  for (const Stopwatch stopwatch; !closing_.empty() && stopwatch.elapsed() < 200ms; sched_yield()) progress();
  return closing_.empty();
}

// UCX aborts the process if a worker is destroyed with requests in flight.
UcxWorker::~UcxWorker() {
  if (!close_all() || is_wedged_) std::ignore = new (std::nothrow) std::tuple(std::move(closing_), context_, worker_);
}

bool UcxWorker::take_over(int64_t identity, const std::string& devices) {
  if (is_wedged_ || devices != devices_ || home_ != (process_identity() ^ network_identity())) return false;
  identity_ = identity;
  was_taken_over_ = true;
  return true;
}

bool UcxWorker::has_rdma() const {
  char* text = nullptr;
  size_t length = 0;
  FILE* const stream = open_memstream(&text, &length);
  if (stream == nullptr) fail_system("ask UCX for its devices");
  ucx_api().ucp_context_print_info(context_.get(), stream);
  std::ignore = fclose(stream);
  const std::unique_ptr<char, void (*)(void*)> owner(text, free);
  // A line for each resource ends in its transport and device, such as rc_mlx5/mlx5_0:1.
  return std::ranges::any_of(std::array{" rc_", " dc_", " ud_", " srd/"}, [&](const char* transport) {
    return std::string_view(text, length).find(transport) != std::string_view::npos;
  });
}

std::string UcxWorker::own_address() const {
  const std::scoped_lock lock(mutex_);
  ucp_address_t* address = nullptr;
  size_t length = 0;
  check(ucx_api().ucp_worker_get_address(worker_.get(), &address, &length), "get its address");
  std::string bytes(reinterpret_cast<const char*>(address), length);
  ucx_api().ucp_worker_release_address(worker_.get(), address);
  return bytes;
}

std::unique_ptr<Wire> UcxWorker::open(int64_t peer, const std::string& address) {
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
  remote.status = ucx_api().ucp_ep_create(worker_.get(), &params, &remote.endpoint);
  return std::make_unique<UcxWire>(*this, peers_[peer], peer);
}

void UcxWorker::close(int64_t peer) {
  const std::scoped_lock lock(mutex_);
  const auto entry = peers_.extract(peer);
  if (!entry) return;
  if (!is_wedged_) entry.mapped()->close(false);
  closing_.push_back(entry.mapped());
}

bool UcxWorker::has_failed(int64_t peer) const {
  const std::scoped_lock lock(mutex_);
  return peers_.at(peer)->status != UCS_OK;
}

// Only a message that is acknowledged, each way, shows that UCX has finished its own handshake.
bool UcxWorker::greet(int64_t peer) {
  const std::scoped_lock lock(mutex_);
  const auto found = peers_.find(peer);
  if (found == peers_.end()) return true;
  UcxPeer& remote = *found->second;
  used_ = true;
  const ucp_request_param_t defaults{};
  if (remote.status == UCS_OK && !std::exchange(remote.greeted, true)) {
    remote.begin(remote.greetings[0],
                 ucx_api().ucp_tag_send_sync_nbx(remote.endpoint, nullptr, 0, ~ucp_tag_t(identity_), &defaults));
    remote.begin(remote.greetings[1],
                 ucx_api().ucp_tag_recv_nbx(worker_.get(), nullptr, 0, ~ucp_tag_t(peer), ~ucp_tag_t{0}, &defaults));
  }
  step();
  return remote.is_over(remote.greetings[0]) && remote.is_over(remote.greetings[1]);
}

std::optional<pollfd> UcxWorker::arm() {
  const std::scoped_lock lock(mutex_);
  if (ucx_api().ucp_worker_arm(worker_.get()) == UCS_ERR_BUSY) return std::nullopt;
  return pollfd{events_, POLLIN, 0};
}

std::optional<int64_t> UcxWorker::waiting_sender() {
  constexpr ucp_tag_t kSignBit = ucp_tag_t{1} << 63;
  const std::scoped_lock lock(mutex_);
  ucp_tag_recv_info_t found{};
  if (ucx_api().ucp_tag_probe_nb(worker_.get(), 0, kSignBit, 0, &found) == nullptr) return std::nullopt;
  return int64_t(found.sender_tag);
}

bool UcxWorker::progress() {
  constexpr int kMostSteps = 64;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return true;
  int steps = 0;
  while (steps < kMostSteps && step()) ++steps;
  std::erase_if(closing_, [&](const std::shared_ptr<UcxPeer>& remote) { return remote->is_closed(worker_.get()); });
  return std::exchange(used_, false) || steps != 0;
}

std::unique_ptr<Ucx> Ucx::create(int64_t identity, const std::string& devices) {
  SpareWorkers& spares = SpareWorkers::of_this_process();
  std::unique_lock lock(spares.mutex);
  for (std::unique_ptr<UcxWorker>& worker : spares.workers) {
    if (!worker->take_over(identity, devices)) continue;
    std::unique_ptr<Ucx> taken = std::move(worker);
    spares.workers.remove(nullptr);
    return taken;
  }
  lock.unlock();
  return std::make_unique<UcxWorker>(identity, devices);
}

void Ucx::destroy(std::unique_ptr<Ucx> ucx, bool has_lost_a_peer) {
  std::unique_ptr<UcxWorker> worker(static_cast<UcxWorker*>(ucx.release()));
  if (!has_lost_a_peer && !worker->was_taken_over()) return;
  worker->close_all();
  SpareWorkers& spares = SpareWorkers::of_this_process();
  const std::scoped_lock lock(spares.mutex);
  spares.workers.push_back(std::move(worker));
}

}  // namespace unisono::impl
