#include "windows/service.h"

namespace unisono::impl {
namespace {

constexpr int kCommandTag = 0;
constexpr int kPutTag = 1;
constexpr int kGetTag = 2;

}  // namespace

// It has no clock: a target may go for days without a command, and an origin keeps its own time.
template <class Add>
void WindowService::post(const Add& add, std::function<void()> then) {
  const auto request = std::make_shared<Request>();
  request->count_as_awaited();  // Before the calls are added, which it would give clocks.
  add(CompositeCall(communicator_, Collective::window, Membership::kAnyAge), *request);
  request->set_callback([this, then = std::move(then)](const std::optional<Error>& error) {
    try {
      if (!error) then();
    } catch (...) {
      communicator_.membership().failure.report(current_error());
    }
    --in_flight_;
  });
  ++in_flight_;
  try {
    request->start();
  } catch (...) {
    --in_flight_;
    throw;
  }
}

void WindowService::start() {
  for (const auto& [peer, client] : clients_) listen(peer);
}

void WindowService::listen(int peer) {
  const std::span room = std::as_writable_bytes(std::span(&clients_.at(peer).command, 1));
  post([&](const CompositeCall& call, Request& request) { call.add_receive(request, peer, kCommandTag, room); },
       [this, peer] { obey(peer); });
}

void WindowService::obey(int peer) {
  const Command command = clients_.at(peer).command;
  if (command.kind == Command::Kind::close) {
    clients_.at(peer).has_closed = true;
    return send_close(peer);
  }
  if (command.kind == Command::Kind::signal) {
    on_signal_(peer);
    return listen(peer);
  }
  const Roster& roster = communicator_.roster();
  if (command.kind > Command::Kind::close || (device_ != nullptr && command.bytes > kLongestOnGpu))
    fail(UNISONO_SYSTEM_ERROR, "rank {} sent a malformed message", peer);
  if (command.offset > memory_.size() || command.bytes > memory_.size() - command.offset) {
    fail(UNISONO_MISMATCH, "{} asked for {} bytes from {} on in {}, where rank {} has {}", roster.describe(peer),
         command.bytes, command.offset, roster.quoted_name, roster.rank, memory_.size());
  }
  move_data(peer, command.kind, memory_.subspan(command.offset, command.bytes));
}

void WindowService::move_data(int peer, Command::Kind direction, std::span<std::byte> range) {
  const bool is_put = direction == Command::Kind::put;
  const bool is_staged = device_ != nullptr && !range.empty();
  const std::span on_host =
      is_staged ? std::span(aligned_room(clients_.at(peer).room, range.size()), range.size()) : range;
  if (is_staged && !is_put) device_->copy(on_host.data(), range.data(), range.size());
  post(
      [&](const CompositeCall& call, Request& request) {
        is_put ? call.add_receive(request, peer, kPutTag, on_host) : call.add_send(request, peer, kGetTag, on_host);
      },
      [=, this] {
        if (is_staged && is_put) device_->copy(range.data(), on_host.data(), range.size());
        listen(peer);
      });
}

std::shared_ptr<Request> WindowService::submit(const CompositeCall& call, int peer, const Command& command,
                                               std::byte* data) {
  auto request = std::make_shared<Request>();
  call.add_send(*request, peer, kCommandTag, std::as_bytes(std::span(&command, 1)));
  if (command.kind == Command::Kind::put) call.add_send(*request, peer, kPutTag, {data, command.bytes});
  if (command.kind == Command::Kind::get) call.add_receive(*request, peer, kGetTag, {data, command.bytes});
  const std::scoped_lock lock(mutex_);
  if (clients_.at(peer).was_told_to_close) return nullptr;
  request->start();
  return request;
}

void WindowService::send_close(int peer) {
  static constexpr Command kClose{Command::Kind::close};
  const std::scoped_lock lock(mutex_);
  if (std::exchange(clients_.at(peer).was_told_to_close, true)) return;
  const std::span bytes = std::as_bytes(std::span(&kClose, 1));
  post([&](const CompositeCall& call, Request& request) { call.add_send(request, peer, kCommandTag, bytes); }, [] {});
}

std::vector<int> WindowService::open_peers() const {
  std::vector<int> peers;
  for (const auto& [peer, client] : clients_) {
    if (!client.has_closed) peers.push_back(peer);
  }
  return peers;
}

void WindowService::close() {
  for (const auto& [peer, client] : clients_) send_close(peer);
}

}  // namespace unisono::impl
