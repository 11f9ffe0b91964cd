// The executor's transfers inside a host that go over boards. A block's piece has the same place on every board.

#include "cpu/copies.h"
#include "engine/executor.h"

namespace unisono::impl {

// All ranks of a host come to the same, since it rests only on what their posts confirm. That leaves out the length of
// a user's long items.
void Executor::lay_out_boards(int blocks) {
  board_stride_ = 0;
  if (boards_ == nullptr || plan_->board_rounds.empty() || call_->signature.op == kFunctionOfLongItems) return;
  size_t longest = 1;
  for (int block = 0; block < blocks; ++block)
    longest = std::max(longest, geometry_.of({Buffer::scratch, Form::elements, block}).items);
  const size_t item_bytes = combiner_.item_bytes(info(call_->collective).reduces);
  const size_t stride = round_up(std::min(longest, piece_items_) * item_bytes, kCacheLine);
  if (blocks * stride > kBoardBytes) return;
  board_stride_ = stride;
  board_pieces_ = divide_up(longest, piece_items_);
  is_shown_.resize(blocks);
  boards_->begin(*call_);
}

// A rank posts in all of these, also with nothing to show.
bool Executor::is_board_tick() const {
  return board_stride_ != 0 && std::ranges::any_of(plan_->board_rounds, [&](size_t round) {
           return tick_ >= round && tick_ < round + board_pieces_;
         });
}

void Executor::fill_board() {
  is_shown_.assign(is_shown_.size(), false);
  for (const Transfer& send : plan_->sends) {
    if (!is_on_board(send) || is_shown_[send.slice.block]) continue;
    is_shown_[send.slice.block] = true;
    if (const std::optional<Piece> piece = piece_of(send.slice, send.round); piece && piece->bytes != 0)
      boards_->show(send.slice.block * board_stride_, piece->data, piece->bytes);
  }
  boards_->post();
}

void Executor::read_boards() {
  for (const Transfer& receive : plan_->receives) {
    if (!is_on_board(receive) || is_read_in_place(receive)) continue;
    const std::optional<Piece> piece = piece_of(receive.slice, receive.round);
    if (!piece || piece->bytes == 0) continue;
    const std::byte* const shown = place_on_board(receive.peer, receive.slice);
    receive.slice.buffer == Buffer::output ? boards_->deliver(piece->data, shown, piece->bytes)
                                           : copy_ahead(piece->data, shown, piece->bytes);
  }
}

bool Executor::advance_boards() {
  const BoardStage before = board_stage_;
  if (board_stage_ == BoardStage::unfilled) {
    fill_board();
    board_stage_ = BoardStage::posted;
  }
  if (board_stage_ == BoardStage::posted && boards_->all_posted()) {
    read_boards();
    board_stage_ = BoardStage::done;
  }
  return board_stage_ != before;
}

}  // namespace unisono::impl
