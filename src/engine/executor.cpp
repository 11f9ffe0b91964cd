#include "engine/executor.h"

#include <set>

#include "cpu/copies.h"

namespace unisono::impl {
namespace {

// In a header's block_items. Doubt thus spreads as news of the ranks does, and always ahead of the data that it spoils.
constexpr uint64_t kDoubt = uint64_t{1} << 63;

}  // namespace

void Executor::start(const Call& call, const Plan& plan, const std::vector<int>& depths, PartReducer* reducer) {
  reducer_ = reducer;
  call_ = &call;
  plan_ = &plan;
  depths_ = &depths;
  const int ranks = membership_.roster.size();
  combiner_.prepare(call);
  geometry_.prepare(call, ranks, plan.blocks, combiner_.item_bytes(false));
  const CollectiveInfo& collective = info(call.collective);
  const bool has_blocks = collective.in == Extent::block_per_rank || collective.out == Extent::block_per_rank;
  const int blocks = has_blocks ? ranks : plan.blocks;
  const size_t piece = piece_bytes(blocks, plan.hops, boards_ != nullptr && !plan.board_rounds.empty(),
                                   call.block_bytes() / plan.blocks, bytes_per_tick_);
  piece_items_ = std::max<size_t>(1, piece / combiner_.item_bytes(collective.reduces));
  lay_out_boards(blocks);
  lay_out();
  // The flows point into these.
  headers_.reserve(plan.sends.size());
  parts_.reserve(2 * plan.sends.size());
  arrivals_.reserve(plan.receives.size());
  begin_tick();
}

// Finds the first and last tick with work, and gives each slot its part of the scratch.
void Executor::lay_out() {
  tick_ = SIZE_MAX;
  ticks_ = 0;
  slots_.assign(plan_->slots, {});
  size_t scratch_bytes = 0;
  const auto note = [&](int round, const Slice& slice, bool written) {
    const size_t items = geometry_.of(slice).items;
    tick_ = std::min<size_t>(tick_, round);
    ticks_ = std::max(ticks_, round + std::max<size_t>(1, divide_up(items, piece_items_)));
    if (!written || slice.buffer != Buffer::scratch) return;
    const size_t stride =
        round_up(std::min(items, piece_items_) * combiner_.item_bytes(slice.form == Form::partial), kCacheLine);
    slots_[slice.slot] = {scratch_bytes, stride};
    scratch_bytes += stride * (items > piece_items_ ? (*depths_)[slice.slot] : 1);
  };
  for (const Transfer& send : plan_->sends) note(send.round, send.slice, false);
  for (const Transfer& receive : plan_->receives) {
    note(receive.round, receive.slice, !is_read_in_place(receive));
    if (is_read_in_place(receive)) slots_[receive.slice.slot].board = receive.peer;
  }
  for (const LocalStep& step : plan_->locals) note(step.round, step.target, true);
  if (board_stride_ != 0) {
    tick_ = std::min<size_t>(tick_, plan_->board_rounds.front());
    ticks_ = std::max(ticks_, plan_->board_rounds.back() + board_pieces_);
  }
  if (is_in_doubt()) scratch_bytes = std::max(scratch_bytes, piece_items_ * combiner_.item_bytes(true));
  scratch_ = aligned_room(storage_, scratch_bytes);
}

// An empty block still has a first piece, whose header lets the receiver compare lengths.
std::optional<Executor::Piece> Executor::piece_of(const Slice& slice, int round) const {
  if (tick_ < size_t(round)) return std::nullopt;
  const size_t index = tick_ - round;
  const size_t first = index * piece_items_;
  const Geometry::Place place = geometry_.of(slice);
  if (index != 0 && first >= place.items) return std::nullopt;
  const size_t items = std::min(piece_items_, place.items - first);
  Piece piece{nullptr, items, items * combiner_.item_bytes(slice.form == Form::partial), place.items};
  if (items == 0) return piece;
  if (slice.buffer == Buffer::scratch) {
    const Slot& slot = slots_[slice.slot];
    piece.data = slot.board ? place_on_board(*slot.board, slice)
                            : scratch_ + slot.offset + index % (*depths_)[slice.slot] * slot.stride;
  } else if (reducer_ != nullptr) {
    return piece_over_parts(slice, place.offset / combiner_.item_bytes(false) + first, piece);
  } else {
    std::byte* const buffer = slice.buffer == Buffer::input ? const_cast<std::byte*>(call_->in) : call_->out;
    piece.data = buffer + place.offset + first * combiner_.item_bytes(false);
  }
  return piece;
}

// A rank may lack the parts that the plan names. It then sends whatever its scratch holds, which nobody uses.
Executor::Piece Executor::piece_over_parts(const Slice& slice, size_t first, Piece piece) const {
  if (slice.buffer == Buffer::input) {
    piece.data = reducer_->fits() ? reducer_->part(slice.slot, first) : scratch_;
  } else {
    piece.data = call_->out + first * combiner_.output_bytes();
    piece.bytes = piece.items * combiner_.output_bytes();
  }
  return piece;
}

void Executor::begin_tick() {
  headers_.clear();
  parts_.clear();
  arrivals_.clear();
  outflows_.clear();
  inflows_.clear();
  board_stage_ = is_board_tick() ? BoardStage::unfilled : BoardStage::done;
  const uint64_t doubt = is_in_doubt() ? kDoubt : 0;
  for (const Transfer& send : plan_->sends) {
    const std::optional<Piece> piece = is_on_board(send) ? std::nullopt : piece_of(send.slice, send.round);
    if (!piece) continue;
    if (outflows_.empty() || outflows_.back().peer != send.peer) outflows_.push_back({send.peer, {parts_.end(), 0}});
    parts_.push_back({&headers_.emplace_back(FrameHeader{call_->stamp, call_->announced(), piece->block_items | doubt}),
                      sizeof(FrameHeader)});
    if (piece->bytes != 0) parts_.push_back({piece->data, piece->bytes});
    outflows_.back().parts = {outflows_.back().parts.data(), parts_.data() + parts_.size()};
  }
  for (const Transfer& receive : plan_->receives) {
    const std::optional<Piece> piece = is_on_board(receive) ? std::nullopt : piece_of(receive.slice, receive.round);
    if (!piece) continue;
    if (inflows_.empty() || inflows_.back().peer != receive.peer)
      inflows_.push_back({receive.peer, {arrivals_.end(), 0}, {}, {}});
    arrivals_.push_back(*piece);
    inflows_.back().pieces = {inflows_.back().pieces.data(), inflows_.back().pieces.size() + 1};
  }
}

void check_frame(const FrameHeader& header, const Membership& membership, const Call& call, int sender,
                 size_t expected) {
  if (header.stamp != call.stamp || header.signature != call.announced())
    throw Disagreement(sender, header.stamp, header.signature);
  if (header.block_items != expected) throw length_mismatch(membership, call, sender, header.block_items, expected);
}

Error length_mismatch(const Membership& membership, const Call& call, int sender, size_t sent, size_t expected) {
  const Roster& roster = membership.roster;
  return {UNISONO_MISMATCH,
          fmt::format("{} differs between ranks: {}\n  {} sends {} elements to rank {}\n  {} expects {}",
                      membership.roster.name_call(call.number), describe(call.announced()), roster.describe(sender),
                      sent, roster.rank, roster.describe(roster.rank), expected)};
}

bool Executor::send(Outflow& flow) {
  if (flow.is_done) return false;
  Link& link = links_.to(flow.peer);
  if (!flow.parts.empty()) link.post_send(std::exchange(flow.parts, {}));
  const Progress progress = link.test_send();
  flow.is_done = progress == Progress::done;
  return progress != Progress::stuck;
}

void Executor::check_header(Inflow& flow) {
  if (reducer_ != nullptr && (flow.header.block_items & kDoubt) != 0) {
    flow.header.block_items &= ~kDoubt;
    reducer_->share_doubt();
  }
  Piece& piece = flow.pieces.front();
  const size_t sent = flow.header.block_items;
  // Blocks whose lengths only two ranks know go straight from one to the other, so the first piece shows a shorter one.
  if (sent < piece.block_items && call_->signature.accepts_shorter() && !call_->in_place &&
      info(call_->collective).lengths == Lengths::pairwise) {
    geometry_.shorten_output(flow.peer, sent);
    piece.items = std::min(piece.items, sent);
    piece.bytes = piece.items * call_->element_size();
    piece.block_items = sent;
  }
  check_frame(flow.header, membership_, *call_, flow.peer, piece.block_items);
}

// A payload is posted only once its header has been checked, so a mismatch writes nothing to the caller's buffer.
bool Executor::receive(Inflow& flow) {
  using Stage = Inflow::Stage;
  for (bool moved = false;; moved = true) {
    if (flow.pieces.empty()) return moved;
    Link& link = links_.to(flow.peer);
    if (flow.stage == Stage::between_frames) {
      link.post_receive(std::as_writable_bytes(std::span(&flow.header, 1)));
      flow.stage = Stage::header;
    }
    if (const Progress progress = link.test_receive(); progress != Progress::done)
      return moved || progress == Progress::moved;
    if (flow.stage == Stage::header) check_header(flow);
    if (const Piece& piece = flow.pieces.front(); flow.stage == Stage::header && piece.bytes != 0) {
      link.post_receive({piece.data, piece.bytes});
      flow.stage = Stage::payload;
    } else {
      flow.pieces = flow.pieces.subspan(1);
      flow.stage = Stage::between_frames;
    }
  }
}

void Executor::run_local_steps() {
  for (const LocalStep& step : plan_->locals) {
    const std::optional<Piece> target = piece_of(step.target, step.round);
    if (!target || target->items == 0) continue;
    if (step.kind == LocalStep::Kind::fold) {
      const Slice& source = step.sources.front();
      const size_t first =
          geometry_.of(source).offset / combiner_.item_bytes(false) + (tick_ - step.round) * piece_items_;
      reducer_->fold({source.slot, source.slot + step.ranks}, first, target->items, target->data);
      continue;
    }
    operands_.clear();
    for (const Slice& source : step.sources)
      operands_.push_back({piece_of(source, step.round)->data, source.form == Form::partial});
    if (step.kind == LocalStep::Kind::reduce) {
      combiner_.reduce(operands_, {target->data, step.target.form == Form::partial}, target->items, step.ranks);
    } else if (step.kind == LocalStep::Kind::scale) {
      combiner_.scale(operands_.front().data, target->data, target->items, call_->custom->factor);
    } else if (operands_.front().data != target->data) {
      copy_plain(target->data, operands_.front().data, target->bytes);
    }
  }
}

Progress Executor::advance() {
  if (tick_ >= ticks_) return Progress::done;
  bool moved = false;
  bool complete = true;
  for (Outflow& flow : outflows_) {
    moved |= send(flow);
    complete &= flow.is_done;
  }
  // Behind the sends, so that the network works meanwhile.
  moved |= board_stage_ != BoardStage::done && advance_boards();
  complete &= board_stage_ == BoardStage::done;
  for (Inflow& flow : inflows_) {
    moved |= receive(flow);
    complete &= flow.pieces.empty();
  }
  if (!complete) return moved ? Progress::moved : Progress::stuck;
  if (!is_in_doubt()) run_local_steps();
  // All ranks stop behind the same tick, so nothing is left on a link.
  if (is_in_doubt() && tick_ >= size_t(plan_->informed)) return Progress::done;
  if (++tick_ == ticks_) return Progress::done;
  begin_tick();
  return Progress::moved;
}

std::vector<int> Executor::awaited() const {
  std::set<int> ranks;
  for (const Outflow& flow : outflows_) {
    if (!flow.is_done) ranks.insert(flow.peer);
  }
  for (const Inflow& flow : inflows_) {
    if (!flow.pieces.empty()) ranks.insert(flow.peer);
  }
  if (board_stage_ == BoardStage::posted) std::ranges::copy(boards_->missing(), std::inserter(ranks, ranks.end()));
  return {ranks.begin(), ranks.end()};
}

}  // namespace unisono::impl
