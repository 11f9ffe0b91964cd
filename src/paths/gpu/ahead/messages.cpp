#include "paths/gpu/ahead/messages.h"

namespace unisono::impl {
namespace {

int link_number(int peer, bool sends) { return 2 * peer + int{sends}; }

MessageLaunch::Message& message_of(const Call& call) {
  return AheadMessages::launch_of(call)->messages[call.enqueueing->index];
}

void answer(MessageLaunch& launch, MessageLaunch::Message& message, MessageWay way) {
  if (message.is_bound) return;
  message.way = way;
  ++message.link->answers;
  launch.note_ways();
}

}  // namespace

MessageLink& AheadMessages::link_to(int peer, bool sends) {
  const std::scoped_lock lock(mutex_);
  return links_[link_number(peer, sends)];
}

// With another tag, only the two threads can know which send a receive meets.
bool AheadMessages::can_go_ahead(const Call& call) const {
  return call.may_go_ahead && call.tag == 0 && call.residence.reachable && resources_.has_flags() &&
         (is_alone_in_process_ || is_trusted_);
}

MessageWay AheadMessages::known_way(const Call& call, MessageLink& link) {
  const MessageWay way = link.ways[size_t{call.enqueueing->is_single}];
  if (way != MessageWay::unknown || !is_trusted_) return way;
  const bool is_shared = resources_.census.load()->layout.count() == 1 || call.peer == resources_.roster.rank;
  return is_shared ? MessageWay::shared_gpu : MessageWay::common_nccl;
}

void AheadMessages::prepare(std::span<Call* const> calls, bool may_be_direct) {
  std::shared_ptr<MessageLaunch> launch;
  const Call* first = nullptr;
  for (Call* call : calls) {
    if (!can_go_ahead(*call)) continue;
    if (first == nullptr) {
      const ContextScope scope((first = call)->residence.context);
      std::shared_ptr<Workspace> workspace = resources_.workspaces.of_current_context();
      workspace->prepare_to_go_ahead();
      launch = std::make_shared<MessageLaunch>(resources_, queue_, budget_, std::move(workspace),
                                               call->placement == Placement::cuda_graph);
    }
    if (call->placement != first->placement || call->residence.context != first->residence.context) continue;
    const bool sends = call->collective == Collective::send;
    MessageLink& link = link_to(call->peer, sends);
    // A graph has no gates, so its messages wait for their matches.
    const MessageWay way = call->placement == Placement::cuda ? known_way(*call, link) : MessageWay::unknown;
    Message& message = launch->messages.emplace_back(call, &link, call->peer, sends, call->block_bytes(), way);
    if (!message.is_bound) message.question = link.questions++;
    may_be_direct &= message.is_bound && call->stream != nullptr;
    launch->links.push_back(link_number(call->peer, sends));
    call->enqueueing->index = launch->messages.size() - 1;
    call->enqueueing->launch = launch;
  }
  if (!launch) return;
  std::ranges::sort(launch->links);
  launch->note_ways();
  launch->enter(*first->enqueueing);
  if (!may_be_direct || !launch->may_be_direct() || launch->needs_patience() || launch->lacks_queue()) return;
  const ContextScope scope(first->residence.context);
  launch->plan();
  launch->is_direct = true;
  for (const Message& message : launch->messages)
    message.call->enqueueing->note = message.note | MessageLaunch::kIsPlanned;
}

// Notes of different ways are sorted out by those who have no such luck.
bool AheadMessages::both_are_planned(const Rendezvous& rendezvous) {
  const uint16_t own = rendezvous.operation.call.enqueueing->note;
  const auto way_in = [](uint16_t note) {
    return (note & MessageLaunch::kIsInHostRing) != 0 ? MessageWay::shared_gpu
                                                      : MessageWay(note >> MessageLaunch::kNoteShift);
  };
  return (own & rendezvous.peer_note & MessageLaunch::kIsPlanned) != 0 && way_in(own) == way_in(rendezvous.peer_note);
}

Steps AheadMessages::find_terms(const Call& call, AheadTerms& terms) {
  const Message& message = message_of(call);
  while (!message.is_bound && message.link->answers != message.question) co_yield Progress::stuck;
  const bool is_single = call.enqueueing->is_single;
  terms = {true, message.is_bound, is_single,
           message.is_bound ? message.way.load() : message.link->ways[size_t{is_single}].load()};
}

// Like NCCL, this needs all ranks to come. Those that do not are given up on.
Steps AheadMessages::try_common_nccl(Rendezvous& rendezvous, bool& is_usable) const {
  Joining& joining = resources_.joining;
  joining.start(rendezvous.operation.call.residence.context);
  while (!joining.is_over() && !joining.is_overdue()) co_yield Progress::stuck;
  const Census* const census = joining.is_over() ? resources_.census.load() : nullptr;
  const bool is_ready = census != nullptr && census->goes_ahead && census->comm != nullptr;
  co_await rendezvous.trade(is_ready, is_usable);
  is_usable &= is_ready;
}

Steps AheadMessages::find_way(Rendezvous& rendezvous, bool shares_gpu, bool can_use_nccl, AheadTerms own,
                              AheadTerms other, MessageWay& way) {
  const Call& call = rendezvous.operation.call;
  MessageLink& link = *message_of(call).link;
  if (shares_gpu) {
    for (const bool sends : {false, true}) {
      for (std::atomic<MessageWay>& known : link_to(call.peer, sends).ways) known = MessageWay::shared_gpu;
    }
    if (call.placement == Placement::cuda) way = MessageWay::shared_gpu;
    co_return;
  }
  if (!can_use_nccl) co_return;
  if (own.way != MessageWay::unknown && other.way != MessageWay::unknown && own.way != other.way) {
    reject(
        call,
        "One end is a single nonblocking call and the other is not. Between GPUs, the two kinds cannot meet once each "
        "has met its like.");
  }
  way = std::max(own.way, other.way);
  if (way == MessageWay::unknown && !(own.is_single && other.is_single)) {
    bool is_usable = false;
    co_await try_common_nccl(rendezvous, is_usable);
    if (is_usable) way = MessageWay::common_nccl;
  }
  if (way == MessageWay::unknown && !link.nccl) {
    link.nccl = make_in_context<NcclLink>();
    co_await link.nccl->connect(resources_, rendezvous);
  }
  if (way == MessageWay::unknown && link.nccl->comm != nullptr) way = MessageWay::own_nccl;
  // The peer may be joined a moment before this rank.
  while (way == MessageWay::common_nccl && !resources_.joining.is_over()) co_yield Progress::stuck;
  link.ways[size_t{own.is_single}] = way;
}

void AheadMessages::reject(const Call& call, std::string_view reason) const {
  fail(UNISONO_MISMATCH, "the ends of a message between ranks {} and {} on {} differ\n{}", resources_.roster.rank,
       call.peer, resources_.roster.quoted_name, reason);
}

void AheadMessages::withdraw(const Call& call, const AheadTerms* other) const {
  MessageLaunch* const launch = launch_of(call);
  if ((launch != nullptr && message_of(call).is_bound) || (other != nullptr && other->is_bound)) {
    reject(
        call,
        "One was enqueued at once, as messages with tag 0 are once these ranks have traded one on the GPU. The other "
        "is in host memory. Give such messages another tag.");
  }
  if (launch == nullptr) return;
  answer(*launch, message_of(call), MessageWay::withdrawn);
  launch->advance_if_postponed();
}

Steps AheadMessages::finish(Rendezvous& rendezvous, MessageWay way) const {
  const Call& call = rendezvous.operation.call;
  MessageLaunch& launch = *launch_of(call);
  Message& message = message_of(call);
  answer(launch, message, way);
  if (!launch.is_direct) message.is_matched = true;
  // What this rank has just said may still be in its queue, and launching can block until the peer has heard it.
  if (!launch.is_direct) co_yield Progress::moved;
  for (launch.advance_if_postponed(); launch.stage == MessageLaunch::Stage::postponed; launch.advance_if_postponed())
    co_yield Progress::stuck;

  struct {
    uint16_t note;
    BufferHandle handle;
  } notice{message.sends ? message.note : rendezvous.peer_note, message.handle};
  const bool is_told = both_are_planned(rendezvous) && (notice.note & MessageLaunch::kIsInHostRing) != 0;
  const bool has_notice = message.way == MessageWay::shared_gpu && message.bytes != 0 && !is_told;
  if (message.sends) {
    if (has_notice) co_await rendezvous.send(&notice, sizeof notice);
    while (message.handle.is_new && !resources_.peers.exchange()) co_yield Progress::stuck;
  } else {
    if (has_notice) co_await rendezvous.receive(&notice, sizeof notice);
    co_await launch.open_gate(message, notice.note, notice.handle);
  }
  if (launch.is_direct) co_return;

  for (; launch.stage != MessageLaunch::Stage::enqueued; launch.advance_if_postponed()) co_yield Progress::stuck;
  if (call.stream != nullptr) co_return;
  while (!launch.is_over()) co_yield Progress::stuck;
  resources_.membership.failure.throw_if_set();
}

bool AheadMessages::has_delivered() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(links_, [](const auto& entry) {
    const MessageLink& link = entry.second;
    return link.enqueued == 0 || link.area->taken.lets_pass(link.enqueued);
  });
}

size_t AheadMessages::device_bytes() {
  const std::scoped_lock lock(mutex_);
  size_t bytes = 0;
  for (auto& [number, link] : links_) bytes += link.device_bytes + link.bounce.bytes();
  return bytes;
}

void AheadMessages::trim() {
  const std::scoped_lock lock(mutex_);
  for (auto& [number, link] : links_) link.bounce.trim();
}

}  // namespace unisono::impl
