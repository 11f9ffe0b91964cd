#pragma once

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

// Runs a plan over links, a tick at a time. Every transfer is a frame that begins with the call's signature. Scratch
// holds only the pieces in flight, so it does not grow with the message, and a warm call allocates nothing.
class Executor {
 public:
  explicit Executor(const PathWiring& wiring)
      : links_(wiring.links),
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
  };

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

  Links& links_;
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
