#include "paths/gpu/ahead/message_launch.h"

namespace unisono::impl {

void MessageLaunch::join(CUstream waiter, CUstream awaited) const {
  const std::shared_ptr<Event> event = workspace_->spares.borrow_event();
  record(event->get(), awaited);
  wait_on(waiter, event->get());
}

// As NCCL does, the work goes on the first stream, behind what is on all. A call without one has a stream of its own.
CUstream MessageLaunch::join_streams() {
  for (const Message& message : messages) {
    auto* const stream = static_cast<CUstream>(message.call->stream);
    if (message.way != MessageWay::withdrawn && std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
  }
  const bool is_default = streams_.front() == CU_STREAM_LEGACY || streams_.front() == CU_STREAM_PER_THREAD;
  const bool can_use_first =
      streams_.front() != nullptr && (!is_default || by_nccl_.empty() || !resources_.nccl.launches_from_own_thread());
  if (!can_use_first) own_stream_ = workspace_->spares.borrow_stream();
  CUstream first = can_use_first ? streams_.front() : own_stream_->stream.get();
  for (CUstream other : streams_) {
    if (other != first) join(first, other != nullptr ? other : CU_STREAM_LEGACY);
  }
  return first;
}

void MessageLaunch::enqueue_sends(StreamFlags& flags, CUstream stream) {
  for (const Message* message : sends_) {
    const LinkArea& area = *message->link->area;
    const MappedPages& pages = pages_of(*message);
    if (message->ring_place != nullptr) {
      flags.in(pages).wait(area.taken, message->previous).enqueue(stream);
      check(driver().cuMemcpyDtoHAsync(pages.pinned(*message->ring_place), message->own, message->bytes, stream),
            "enqueue a copy");
    } else if (message->copy != 0) {
      flags.in(pages).wait(area.taken, message->previous).enqueue(stream);
      copy_on(stream, message->copy, message->own, message->bytes);
    }
    flags.in(pages).count_to(area.sent, message->number);
    message->link->enqueued = message->number;
  }
}

KernelArguments MessageLaunch::copy_for(const Message& message) {
  KernelArguments arguments{};
  arguments.ranks = 1;
  arguments.bytes = message.bytes;
  arguments.in[0] = {message.source, message.bytes};
  arguments.out[0] = {message.own, 0};
  arguments.pattern = Pattern::copies;
  return arguments;
}

// `bytes` only sizes the grid.
void MessageLaunch::take_by_table(size_t gate, size_t bytes, StreamFlags& flags, CUstream stream) {
  flags.in(wait_->slot.pages()).wait(gate_of(gate), 1).enqueue(stream);
  KernelArguments arguments{};
  arguments.ranks = 1;
  arguments.bytes = bytes;
  arguments.cancelled = workspace_->flag_pages().on_device(resources_.flag_page.cancelled);
  arguments.lane = *wait_->lane;
  arguments.table = wait_->slot.pages().on_device(gate_at(gate)[sizeof(Counter)]);
  workspace_->kernels().copy(arguments, stream);
}

// A copy engine needs no turn of the process on the GPU, as a kernel does. But it cannot be cancelled, and so serves
// only a message that is known to match.
void MessageLaunch::enqueue_receive(const Message& message, StreamFlags& flags, CUstream stream) {
  const LinkArea& area = *message.link->area;
  const MappedPages& pages = pages_of(message);
  flags.in(pages).wait(area.sent, message.number);
  if (message.has_source && message.ring_place != nullptr && message.call->residence.out_on_device) {
    flags.enqueue(stream);
    workspace_->ring_copier().copy(stream, message.own, pages.pinned(*message.ring_place), message.bytes,
                                   pages.pinned(area.ring.front()));
  } else {
    take_by_table(message.gate, message.bytes, flags, stream);
  }
  flags.in(pages).count_to(area.taken, message.number);
}

Steps MessageLaunch::enqueue_receives(StreamFlags& flags, CUstream stream) {
  size_t longest_relayed = 0;
  for (const Message* message : std::span(receives_).first(relayed_))
    longest_relayed = std::max(longest_relayed, message->bytes);
  for (size_t gate = 0; gate < relayed_; ++gate) take_by_table(gate, longest_relayed, flags, stream);
  const Clock::time_point deadline = Clock::now() + PeerHabit::kLongestSpin;
  for (const Message* message : std::span(receives_).subspan(relayed_)) {
    if (is_direct && message->bytes <= kLongestShortMessage) {
      PeerHabit& habit = message->link->habit;
      while (!message->has_source && habit.is_prompt() && Clock::now() < deadline) co_yield Progress::stuck;
      habit.note(message->has_source);
    }
    enqueue_receive(*message, flags, stream);
  }
}

// With `forks`, each NCCL communicator gets a stream of its own, behind `stream`.
NcclTransfer MessageLaunch::transfer_for(const Message& message, CUstream stream, bool forks) {
  NcclTransfer transfer{nullptr, stream, message.own, message.bytes, message.peer, message.sends};
  SideStream* link = nullptr;
  if (message.way == MessageWay::common_nccl) {
    transfer.comm = resources_.census.load()->comm;
    if (forks && !own_stream_) own_stream_ = workspace_->spares.borrow_stream();
    link = own_stream_.get();
  } else {
    link = message.link->nccl.get();
    transfer.comm = message.link->nccl->comm;
    transfer.peer = message.sends ? 1 : 0;
  }
  if (forks) transfer.stream = link->stream.get();
  if (transfer.stream != stream && std::ranges::count(forked_, link) == 0) {
    record(link->event.get(), stream);
    wait_on(transfer.stream, link->event.get());
    forked_.push_back(link);
  }
  return transfer;
}

// A gate before a send would make that wait for the peers of the receives. It then comes afterwards, where it still
// keeps the stream from going on with a message that did not match.
//
// NCCL waits for the whole GPU when it connects, so a gate that this very thread would open must not be in its way.
Steps MessageLaunch::call_nccl(StreamFlags& flags, CUstream stream, bool forks) {
  const auto wait_for_gates = [&] {
    for (const Message* message : by_nccl_) {
      if (!message->sends && !is_captured_ && (is_direct || !message->is_matched))
        flags.in(wait_->slot.pages()).wait(gate_of(message->gate), 1);
    }
  };
  const bool has_sends = !sends_.empty() || std::ranges::any_of(by_nccl_, &Message::sends);
  const bool gates_first = !has_sends && !forks && !is_patient_;
  if (gates_first) wait_for_gates();
  flags.enqueue(stream);
  std::vector<NcclTransfer> transfers;
  transfers.reserve(by_nccl_.size());
  for (const Message* message : by_nccl_) transfers.push_back(transfer_for(*message, stream, forks));
  submit_transfers(resources_.nccl, is_captured_, transfers);
  for (const NcclTransfer& transfer : transfers) {
    while (!resources_.nccl.has_settled(transfer.comm)) co_yield Progress::stuck;
  }
  if (forks) co_await enqueue_receives(flags, stream);
  if (is_patient_) co_await wait_in_host_half(flags, stream);
  if (!gates_first) wait_for_gates();
}

// Until the stream can finish the one message without waiting for its peer.
Steps MessageLaunch::wait_in_host_half(StreamFlags& flags, CUstream stream) {
  const Message& message = messages.front();
  if (message.sends || message.way != MessageWay::shared_gpu) {
    flags.enqueue(stream);
    leave();
  }
  if (message.way != MessageWay::shared_gpu) {
    const std::shared_ptr<Event> end = workspace_->spares.borrow_event();
    record(end->get(), stream);
    co_await completion_of(end->get());
  } else {
    const Counter& awaited = message.sends ? message.link->area->taken : message.link->area->sent;
    while (awaited.value() < message.number) co_yield Progress::stuck;
  }
  while (!message.sends && !gate_of(message.gate).lets_pass(1)) co_yield Progress::stuck;
  while (lacks_queue()) co_yield Progress::stuck;
  budget_.note_work(stream_key(), wait_, *wait_->ended, wait_->mark);
}

// A link's counters must grow in order, also when its messages are on different streams.
void MessageLaunch::follow_other_streams(StreamFlags& flags, CUstream stream) const {
  const uint64_t stream_id = is_captured_ ? 0 : identity_of(stream);
  for (const auto* list : {&sends_, &receives_}) {
    for (const Message* message : *list) {
      MessageLink& link = *message->link;
      if (std::exchange(link.latest_stream, stream_id) != stream_id)
        flags.in(pages_of(*message)).wait(message->sends ? link.area->sent : link.area->taken, message->number - 1);
    }
  }
}

// What runs side by side needs a stream for each NCCL communicator.
bool MessageLaunch::must_fork() const {
  const auto is_from_peer = [&](const Message* message) { return message->peer != resources_.roster.rank; };
  const auto needs_other_comm = [&](const Message* message) {
    const Message& first = *by_nccl_.front();
    return message->way != first.way || (first.way == MessageWay::own_nccl && message->link != first.link);
  };
  return !by_nccl_.empty() &&
         (std::ranges::any_of(receives_, is_from_peer) || std::ranges::any_of(by_nccl_, needs_other_comm));
}

void MessageLaunch::wait_for_the_rest(StreamFlags& flags, CUstream stream) const {
  for (const Message* message : sends_) {
    if (message->waits_until_taken) flags.in(pages_of(*message)).wait(message->link->area->taken, message->number);
  }
  if (!forked_.empty()) flags.enqueue(stream);
  for (const SideStream* link : forked_) {
    record(link->event.get(), link->stream.get());
    wait_on(stream, link->event.get());
  }
}

Steps MessageLaunch::enqueue_work() {
  CUstream stream = join_streams();
  StreamFlags flags(workspace_->flag_pages());
  const std::optional<MessageWait> in_graph =
      is_captured_ ? std::optional<MessageWait>(std::in_place, resources_, workspace_, *messages.front().call)
                   : std::nullopt;
  in_graph ? in_graph->begin(flags) : wait_->begin(flags);
  follow_other_streams(flags, stream);
  enqueue_sends(flags, stream);
  if (is_patient_ && by_nccl_.empty()) co_await wait_in_host_half(flags, stream);
  const bool forks = must_fork();
  if (!forks) co_await enqueue_receives(flags, stream);
  if (!by_nccl_.empty()) co_await call_nccl(flags, stream, forks);
  wait_for_the_rest(flags, stream);
  if (in_graph) {
    in_graph->end(flags, stream);
  } else {
    resources_.watch.guard(*workspace_, flags, stream);
    wait_->end(flags).enqueue(stream);
  }
  for (CUstream other : streams_) {
    if (other != stream && other != nullptr) join(other, stream);
  }
  resources_.may_be_busy.store(true, std::memory_order_relaxed);
}

Steps MessageLaunch::enqueue_in_context() {
  if (has_work()) co_await enqueue_work();
  stage = Stage::enqueued;
  leave();
}

Steps MessageLaunch::enqueue() { return in_context(workspace_->context.handle, enqueue_in_context()); }

void MessageLaunch::advance_if_postponed() {
  if (is_direct || stage == Stage::enqueued) return;
  if (stage == Stage::postponed) {
    const auto is_withdrawn = [](const Message& message) { return message.way == MessageWay::withdrawn; };
    const auto has_no_way = [](const Message& message) { return message.way == MessageWay::unknown; };
    const auto carried = std::ranges::find_if_not(messages, is_withdrawn);
    if (std::ranges::any_of(messages, has_no_way)) return;
    if (carried != messages.end() && (!carried->call->enqueueing->has_turn() || !is_first() || lacks_queue())) return;
    const ContextScope scope(workspace_->context.handle);
    is_patient_ = needs_patience();
    plan();
    postponed_ = enqueue();
  }
  if (postponed_.advance() != Progress::done) return;
  for (const Message& message : messages) {
    if (message.way != MessageWay::withdrawn) message.call->enqueueing->end_turn();
  }
}

Steps MessageLaunch::open_gate(Message& message, uint16_t note, BufferHandle handle) {
  if (message.bytes == 0 || is_captured_) co_return;
  if (message.way != MessageWay::shared_gpu) co_return gate_of(message.gate).count_to(1);
  LinkArea& area = *message.link->area;
  const MappedPages& pages = pages_of(message);
  if ((note & kIsInHostRing) != 0) {
    message.ring_place = &area.ring.at((note >> kNoteShift) * kCacheLine);
    message.source = pages.on_device(*message.ring_place);
  } else {
    std::optional<CUdeviceptr> source;
    while (!(source = resources_.peers.resolve(handle, message.peer))) co_yield Progress::stuck;
    message.source = *source;
  }
  KernelArguments arguments = copy_for(message);
  size_t gate = message.gate;
  if (message.is_relayed) {
    const auto is_earlier = [&](const Message* other) {
      return other->link == message.link && other->number < message.number && !other->has_source;
    };
    while (area.sent.value() < message.number || std::ranges::any_of(receives_, is_earlier)) co_yield Progress::stuck;
    gate = next_relay_++;
    arguments.counter = pages.on_device(area.taken);
    arguments.count = message.number;
  }
  write_table(gate_at(gate) + sizeof(Counter), arguments);
  gate_of(gate).count_to(1);
  message.has_source = true;
}

}  // namespace unisono::impl
