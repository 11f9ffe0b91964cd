#pragma once

#include "engine/boards.h"
#include "engine/geometry.h"
#include "engine/links.h"
#include "engine/path.h"
#include "reduce/part_reducer.h"

namespace unisono::impl {

Error length_mismatch(const Membership& membership, const Call& call, int sender, size_t sent, size_t expected);

// What precedes every transfer of a collective over a link.
struct FrameHeader {
  Stamp stamp;
  Signature signature;
  uint64_t block_items;
};

// Throws unless it is of this call, and for a block of the expected length.
void check_frame(const FrameHeader& header, const Membership& membership, const Call& call, int sender,
                 size_t expected);

// Runs a plan over links and boards, a tick at a time. Every frame and every post begins with the call's signature.
// Scratch holds only the pieces in flight, so it does not grow with the message, and a warm call allocates nothing.
class Executor {
 public:
  // Without `boards`, links carry everything.
  explicit Executor(const PathWiring& wiring, Boards* boards = nullptr)
      : links_(wiring.links),
        boards_(boards),
        membership_(wiring.membership),
        bytes_per_tick_(wiring.topology.host_plans().machine().bytes_per_tick()) {}

  // `depths` are the plan's slot_depths. All three live until the call is done.
  // A plan over parts also needs `reducer`. If any rank's is in doubt, all come to be, and end with no output written.
  void start(const Call& call, const Plan& plan, const std::vector<int>& depths, PartReducer* reducer = nullptr);
  Progress advance();
  [[nodiscard]] std::vector<int> awaited() const;

 private:
  struct Piece {
    std::byte* data;
    size_t items;
    size_t bytes;
    size_t block_items;
  };

  struct Outflow {
    int peer;
    std::span<iovec> parts;
    bool is_done = false;
  };

  struct Inflow {
    int peer;
    std::span<Piece> pieces;
    FrameHeader header;
    enum class Stage : uint8_t { between_frames, header, payload } stage;  // Of the first piece.
  };

  struct Slot {
    size_t offset;
    size_t stride;
    std::optional<int> board{};  // Whose, if the piece is read there and needs no scratch.
  };

  enum class BoardStage : uint8_t { unfilled, posted, done };

  void lay_out();
  // The piece of `slice` that a step of `round` handles in this tick, if any.
  [[nodiscard]] std::optional<Piece> piece_of(const Slice& slice, int round) const;
  [[nodiscard]] Piece piece_over_parts(const Slice& slice, size_t first, Piece piece) const;
  [[nodiscard]] bool is_in_doubt() const { return reducer_ != nullptr && reducer_->is_in_doubt(); }
  void begin_tick();
  bool send(Outflow& flow);
  void check_header(Inflow& flow);
  bool receive(Inflow& flow);
  void run_local_steps();

  void lay_out_boards(int blocks);
  [[nodiscard]] bool is_on_board(const Transfer& transfer) const { return board_stride_ != 0 && transfer.on_board; }
  // Boards last until the end of the tick.
  [[nodiscard]] bool is_read_in_place(const Transfer& receive) const {
    return is_on_board(receive) && receive.slice.buffer == Buffer::scratch && (*depths_)[receive.slice.slot] == 1;
  }
  [[nodiscard]] std::byte* place_on_board(int rank, const Slice& slice) const {
    return boards_->of(rank) + slice.block * board_stride_;
  }
  [[nodiscard]] bool is_board_tick() const;
  void fill_board();
  void read_boards();
  bool advance_boards();

  Links& links_;
  Boards* boards_;
  const Membership& membership_;
  size_t bytes_per_tick_;
  Combiner combiner_;
  Geometry geometry_;

  const Call* call_ = nullptr;
  const Plan* plan_ = nullptr;
  const std::vector<int>* depths_ = nullptr;
  PartReducer* reducer_ = nullptr;
  size_t piece_items_ = 0;
  size_t tick_ = 0;
  size_t ticks_ = 0;

  size_t board_stride_ = 0;  // Zero in a call without boards.
  size_t board_pieces_ = 0;  // Of the longest block.
  BoardStage board_stage_ = BoardStage::done;
  std::vector<bool> is_shown_;  // By block, in this tick.

  std::vector<Slot> slots_;
  std::vector<std::byte> storage_;
  std::byte* scratch_ = nullptr;
  std::vector<FrameHeader> headers_;
  std::vector<iovec> parts_;
  std::vector<Piece> arrivals_;
  std::vector<Outflow> outflows_;
  std::vector<Inflow> inflows_;
  std::vector<Combiner::Operand> operands_;
};

}  // namespace unisono::impl
