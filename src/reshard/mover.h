#pragma once

#include "comm/composite_call.h"
#include "reshard/history.h"

namespace unisono::impl {

// Moves pieces between host buffers, a bounded number at a time, over the communicator's messages.
//
// A piece that goes whole is one message. Any other is its length and then its changes, or all of it if the length
// says so.
class Mover {
 public:
  struct Setting {
    const CompositeCall& call;
    const Scheduler::Attendance& scheduler;
    std::vector<std::byte>& scratch;  // It grows as needed.
    History* history;                 // None unless the plan keeps one.
    // As from History::find_overwritten, but of all ranks. Empty if all pieces go whole.
    std::span<const uint8_t> overwritten;
  };

  explicit Mover(const Setting& setting) : setting_(setting) {}

  // Returns the bytes that this rank sent. A failure ends the communicator.
  uint64_t move(std::span<const Piece> pieces);

 private:
  struct Slot {
    enum class Stage : uint8_t { free, receiving_length, receiving, sending };

    Stage stage = Stage::free;
    std::atomic<bool> is_in_flight = false;  // Whichever thread completes its request clears it,
    bool has_failed = false;                 // after it has set this.
    const Piece* piece = nullptr;
    std::byte* room = nullptr;
    uint32_t length = 0;
    std::span<std::byte> data;
  };

  [[nodiscard]] bool goes_whole(const Piece& piece) const;
  [[nodiscard]] bool is_remembered(const Piece& piece) const;
  template <class Add>
  void post(Slot& slot, Slot::Stage stage, const Add& add);
  void begin(Slot& slot, const Piece& piece);
  void produce(Slot& slot) const;
  void receive(Slot& slot);
  void pass_on(Slot& slot);
  void consume(const Slot& slot) const;
  void resume(Slot& slot);
  Progress advance(std::span<Slot> slots, std::span<const Piece>& waiting);

  Setting setting_;
  std::byte* spare_ = nullptr;  // Room for one piece, within one step.
  uint64_t sent_ = 0;
};

}  // namespace unisono::impl
