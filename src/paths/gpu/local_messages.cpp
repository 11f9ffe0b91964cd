#include "paths/gpu/local_messages.h"

#include "paths/gpu/message_wait.h"

namespace unisono::impl {
namespace {

constexpr size_t kMessageBounceBytes = 8 * kMiB;
constexpr size_t kHandshakesPerChunk = sizeof(HandshakeChunk) / sizeof(Handshake);
constexpr size_t kHandshakesForEagerSends = kHandshakesPerChunk / 2;

}  // namespace

Handshake& LocalMessages::handshake_of(int sender, size_t number) const {
  return resources_.peers.handshakes(sender, number / kHandshakesPerChunk)[number % kHandshakesPerChunk];
}

// Nothing while the streams have them all.
std::optional<size_t> LocalMessages::take_handshake() {
  std::unique_lock lock(loans_->mutex);
  for (const size_t number : std::exchange(loans_->returned, {})) {
    handshake_of(roster_.rank, number).taken = 0;
    --lent_;
  }
  lock.unlock();
  const size_t count = round_up(lent_ + kHandshakesForEagerSends, kHandshakesPerChunk);
  if (count > PeerMemory::kHandshakeChunks * kHandshakesPerChunk)
    fail(UNISONO_UNSUPPORTED, "the graphs of a communicator can hold at most {} sends per rank at once", lent_);
  for (size_t tried = 0; tried < count; ++tried) {
    next_handshake_ = (next_handshake_ + 1) % count;
    if (handshake_of(roster_.rank, next_handshake_).taken.exchange(1) == 0) return next_handshake_;
  }
  return std::nullopt;
}

void LocalMessages::lend_to_graph(size_t number, CUstream stream) {
  ++lent_;
  keep_with_graph(stream, {nullptr, [loans = loans_, number](void* /*nothing*/) {
                             const std::scoped_lock lock(loans->mutex);
                             loans->returned.push_back(number);
                           }});
}

Steps LocalMessages::send_part(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace, CUstream stream,
                               size_t& done) {
  const Call& call = rendezvous.operation.call;
  const bool captured = call.placement == Placement::cuda_graph;
  while (sending_) co_yield Progress::stuck;
  sending_ = true;
  std::optional<size_t> number;
  while (!(number = take_handshake())) co_yield Progress::stuck;
  if (captured) lend_to_graph(*number, stream);
  const Handshake& handshake = handshake_of(roster_.rank, *number);
  const MappedPages& pages =
      workspace->pages_of(resources_.peers.handshakes(roster_.rank, *number / kHandshakesPerChunk));

  Workspace::Line& line = workspace->messages;
  const Allocation allocation = find_allocation(call.in);
  // Once a part has been bounced, so are the rest.
  const std::optional<BufferHandle> shared =
      done == 0 ? resources_.peers.share(allocation, call.block_bytes(), call.peer, true) : std::nullopt;
  Notice notice{shared ? *shared : share_bounce(resources_, line, kMessageBounceBytes, call.peer),
                shared ? call.block_bytes() : std::min(call.block_bytes() - done, kMessageBounceBytes), *number};
  wait_on(stream, line.finished.get(), captured);
  if (!shared) copy_on(stream, address_of(line.bounce.get()), allocation.address + done, notice.bytes);
  StreamFlags flags(pages);
  flags.ask(handshake, kMessageToken).enqueue(stream);
  co_await rendezvous.send(&notice, sizeof notice);
  while (notice.buffer.is_new && !resources_.peers.exchange()) co_yield Progress::stuck;
  co_await rendezvous.receive(nullptr, 0);

  wait_on(stream, line.finished.get(), captured);
  const MessageWait wait(resources_, workspace, call);
  wait.begin(flags).in(pages).wait(handshake.go);
  if (!captured) flags.write(handshake.taken, 0);
  wait.end(flags, stream);
  record(line.finished.get(), stream, captured);
  sending_ = false;
  done += notice.bytes;
}

Steps LocalMessages::receive_part(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace, CUstream stream,
                                  size_t& done) {
  const Call& call = rendezvous.operation.call;
  const bool captured = call.placement == Placement::cuda_graph;
  Notice notice{};
  co_await rendezvous.receive(&notice, sizeof notice);
  std::optional<CUdeviceptr> source;
  while (!(source = resources_.peers.resolve(notice.buffer, call.peer))) co_yield Progress::stuck;

  const Handshake& handshake = handshake_of(call.peer, notice.handshake);
  const MappedPages& pages =
      workspace->pages_of(resources_.peers.handshakes(call.peer, notice.handshake / kHandshakesPerChunk));
  Workspace::Line& line = workspace->messages;
  StreamFlags flags(pages);
  wait_on(stream, line.finished.get(), captured);
  const MessageWait wait(resources_, workspace, call);
  wait.begin(flags).in(pages).wait(handshake.ready).enqueue(stream);
  copy_on(stream, find_allocation(call.out).address + done, *source, notice.bytes);
  wait.end(flags.answer(handshake), stream);
  record(line.finished.get(), stream, captured);
  co_await rendezvous.send(nullptr, 0);
  done += notice.bytes;
}

Steps LocalMessages::carry(Rendezvous& rendezvous, std::shared_ptr<Workspace> workspace) {
  const Call& call = rendezvous.operation.call;
  CUstream stream = workspace->messages.enter(call, false);
  for (size_t done = 0; done < call.block_bytes();) {
    if (rendezvous.is_sender()) {
      co_await send_part(rendezvous, workspace, stream, done);
    } else {
      co_await receive_part(rendezvous, workspace, stream, done);
    }
  }
  resources_.message_counters.add(UNISONO_SHARED_GPU_BYTES, call.block_bytes());
  if (call.stream != nullptr) co_return;
  const std::shared_ptr<Event> end = workspace->spares.borrow_event();
  record(end->get(), stream);
  co_await completion_of(end->get());
  resources_.membership.failure.throw_if_set();
}

}  // namespace unisono::impl
