#pragma once

#include "engine/channels.h"
#include "engine/geometry.h"
#include "engine/path.h"
#include "reduce/combiner.h"

namespace unisono::impl {

Error length_mismatch(const Health& health, const Call& call, int sender, size_t sent, size_t expected);

// Runs a plan over channels, a tick at a time. Every transfer is a frame that begins with the call's signature. Scratch
// holds only the pieces in flight, so it does not grow with the message, and a warm call allocates nothing.
class Executor {
 public:
  Executor(Channels& channels, const Health& health) : channels_(channels), health_(health) {}

  // `depths` are the plan's slot_depths. All three live until the call is done.
  void start(const Call& call, const Plan& plan, const std::vector<int>& depths);
  Progress advance();
  [[nodiscard]] std::vector<int> awaited() const;

 private:
  struct Header {
    uint64_t call_number;
    Signature signature;
    uint64_t block_items;
  };

  struct Piece {
    std::byte* data;
    size_t items;
    size_t bytes;
    size_t block_items;
  };

  struct Outflow {
    int peer;
    std::span<iovec> parts;
  };

  struct Inflow {
    int peer;
    std::span<const Piece> pieces;
    Header header;
    size_t received;  // Of the first piece's frame.
  };

  struct Slot {
    size_t offset;
    size_t stride;
  };

  void lay_out();
  // The piece of `slice` that a step of `round` handles in this tick, if any.
  [[nodiscard]] std::optional<Piece> piece_of(const Slice& slice, int round) const;
  void begin_tick();
  bool receive(Inflow& flow);
  void check_header(const Inflow& flow) const;
  void run_local_steps();

  Channels& channels_;
  const Health& health_;
  Combiner combiner_;
  Geometry geometry_;

  const Call* call_ = nullptr;
  const Plan* plan_ = nullptr;
  const std::vector<int>* depths_ = nullptr;
  size_t piece_items_ = 0;
  size_t tick_ = 0;
  size_t ticks_ = 0;

  std::vector<Slot> slots_;
  std::vector<std::byte> storage_;
  std::byte* scratch_ = nullptr;
  std::vector<Header> headers_;
  std::vector<iovec> parts_;
  std::vector<Piece> arrivals_;
  std::vector<Outflow> outflows_;
  std::vector<Inflow> inflows_;
  std::vector<Combiner::Operand> operands_;
};

}  // namespace unisono::impl
