#include "paths/gpu/local_messages.h"

namespace unisono::impl {
namespace {

constexpr size_t kBounceBytes = 8 * kMiB;

}  // namespace

Steps LocalMessages::send_part(Rendezvous& rendezvous, Workspace& workspace, CUstream stream, size_t& done) {
  const Call& call = rendezvous.operation.call;
  const bool captured = call.placement == Placement::cuda_graph;
  auto& handshakes = flags_of(roster_.rank).messages;
  // A graph keeps its handshakes.
  if (captured && ++captured_sends_ == handshakes.size()) {
    fail(UNISONO_UNSUPPORTED, "the graphs of a communicator can hold at most {} sends per rank", handshakes.size() - 1);
  }
  while (sending_) co_yield Progress::stuck;
  sending_ = true;
  while (handshakes[++next_handshake_ % handshakes.size()].taken.exchange(1) != 0) {
    if (next_handshake_ % handshakes.size() == 0) co_yield Progress::stuck;
  }
  const FlagPage::Handshake& handshake = handshakes[next_handshake_ % handshakes.size()];

  Workspace::Line& line = workspace.messages;
  const Allocation allocation = find_allocation(call.in);
  Notice notice{{.offset = allocation.address}, call.block_bytes() - done, size_t(&handshake - handshakes.data())};
  if (!roster_.is_in_this_process(call.peer)) {
    exports_[call.peer].retire_freed(notice.changes);
    notice.buffer = exports_[call.peer].share(allocation, line.bounce, kBounceBytes, captured, notice.changes);
  }
  wait_on(stream, line.finished.get(), captured);
  if (notice.buffer.bounced) {
    line.bounce_bytes = kBounceBytes;
    notice.bytes = std::min(notice.bytes, kBounceBytes);
    copy_on(stream, address_of(line.bounce.get()), allocation.address + done, notice.bytes);
  }
  StreamFlags flags(workspace.flag_pages());
  flags.ask(handshake, kMessageToken).enqueue(stream);
  co_await rendezvous.send(&notice, sizeof notice);
  co_await rendezvous.receive(nullptr, 0);

  wait_on(stream, line.finished.get(), captured);
  const std::atomic<uint32_t>& waiting = flags_of(roster_.rank).waiting;
  if (captured) flags.write(waiting, kMessageToken);
  flags.wait(handshake.go).write(captured ? waiting : handshake.taken, 0).enqueue(stream);
  record(line.finished.get(), stream, captured);
  sending_ = false;
  done += notice.bytes;
}

Steps LocalMessages::receive_part(Rendezvous& rendezvous, Workspace& workspace, CUstream stream, size_t& done) {
  const Call& call = rendezvous.operation.call;
  const bool captured = call.placement == Placement::cuda_graph;
  Notice notice{};
  co_await rendezvous.receive(&notice, sizeof notice);
  Workspace::Line& line = workspace.messages;
  imports_[call.peer].apply(notice.changes, roster_.member(call.peer).process, line.finished.get());
  const CUdeviceptr source = imports_[call.peer].resolve(notice.buffer, workspace.context);

  const FlagPage::Handshake& handshake = flags_of(call.peer).messages.at(notice.handshake);
  const std::atomic<uint32_t>& waiting = flags_of(roster_.rank).waiting;
  StreamFlags flags(workspace.flag_pages());
  wait_on(stream, line.finished.get(), captured);
  if (captured) flags.write(waiting, kMessageToken);
  flags.wait(handshake.ready).enqueue(stream);
  copy_on(stream, find_allocation(call.out).address + done, source, notice.bytes);
  if (captured) flags.write(waiting, 0);
  flags.answer(handshake).enqueue(stream);
  record(line.finished.get(), stream, captured);
  co_await rendezvous.send(nullptr, 0);
  done += notice.bytes;
}

Steps LocalMessages::carry(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace) {
  const Call& call = rendezvous.operation.call;
  CUstream stream = workspace->messages.enter(call, false);
  for (size_t done = 0; done < call.block_bytes();) {
    if (rendezvous.is_sender()) {
      co_await send_part(rendezvous, *workspace, stream, done);
    } else {
      co_await receive_part(rendezvous, *workspace, stream, done);
    }
  }
  wiring_.message_counters.add(UNISONO_SHARED_GPU_BYTES, call.block_bytes());
  if (call.stream != nullptr) co_return;
  const Event end = create_event();
  record(end.get(), stream);
  co_await completion_of(end.get());
  wiring_.membership.failure.throw_if_set();
}

}  // namespace unisono::impl
