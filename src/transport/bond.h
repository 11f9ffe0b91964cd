#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <set>

#include "transport/strand.h"
#include "transport/wire.h"

namespace unisono::impl {

// A wire over any number of sockets, which may come and go. The stream is cut into numbered segments, and each takes
// the socket that will deliver it first. A copy is kept until the other process acknowledges it, and is sent again if
// its socket goes: what TCP has acknowledged may have got no further than a proxy.
class Bond final : public Wire {
 public:
  // The most that may be under way.
  static constexpr size_t kWidestWindow = 7 * kMiB;

  // Since the bond was made.
  struct Totals {
    uint64_t moved = 0;    // Bytes that have arrived, at either end.
    uint64_t pressed = 0;  // Those of them that had to wait for the network.
  };

  // Both ends must give the same `window`. `on_loss` runs on whichever thread finds that a socket has ended.
  Bond(std::shared_ptr<BlockPool> pool, size_t window, std::function<void()> on_loss);

  size_t send(std::span<const iovec> parts) override;
  size_t receive(std::byte* data, size_t capacity) override;
  size_t unacknowledged() override;
  void acknowledge() override;
  bool is_backed_up() override;
  [[nodiscard]] bool holds_input() const override;
  [[nodiscard]] bool needs_reading() const override { return held_bytes_ >= window_; }
  void add_interests(std::vector<pollfd>& interests, bool writing) const override;
  [[nodiscard]] std::string problem() const override { return problem_; }

  // The rest is for whoever provides the sockets.
  [[nodiscard]] const std::list<Strand>& strands() const { return strands_; }
  void add(Socket socket, StrandName name, bool is_dialed);
  // Closes them. Nothing is lost by that.
  void drop(const std::function<bool(const Strand&)>& is_unwanted);
  // Has both ends give them no more segments.
  void retire(const std::function<bool(const Strand&)>& is_unwanted);
  // For good. What has arrived can still be received.
  void end(std::string problem);
  // Every so often: measures the sockets, and lets both ends free the copies that they no longer need.
  void check();
  // Gives the machine at the other end of each socket something to acknowledge.
  void beat();
  // Lets all go out that is sent from now on, however little the other process reads.
  void open_window() { window_ = kWidestWindow; }

  // The latest socket to end was closed at the other end, and did not break.
  [[nodiscard]] bool has_ended_in_order() const { return has_ended_in_order_; }
  // The other process has dropped its end of this stream.
  [[nodiscard]] bool is_forgotten() const { return is_forgotten_; }
  [[nodiscard]] const Totals& totals() const { return totals_; }

 private:
  struct Segment {
    BlockPool::Block block;  // A segment for sending begins with room for its header.
    size_t bytes = 0;
    const Strand* carrier = nullptr;
    bool is_written = false;  // At least once.
    bool was_pressed = false;
  };

  Segment& segment(uint64_t number) { return sent_[number - first_sent_]; }
  [[nodiscard]] double rate_of_link(uint16_t link) const;
  Strand* choose_strand(size_t bytes);
  SegmentHeader next_header();
  size_t cut_segment(std::span<const iovec> parts, size_t skipped, size_t left);
  void dispatch(Strand& strand, uint64_t number);
  void push(Strand& strand);
  void flush();
  void send_header(Strand& strand, uint32_t flags = 0);
  void release_acknowledged();

  bool begin_arrival(Strand& strand);
  void greet(Strand& strand, const SegmentHeader& header);
  bool read_aside(Strand& strand);
  size_t read_in_turn(Strand& strand, std::span<std::byte> room);
  size_t read_any(std::span<std::byte> room);
  size_t take_early(std::span<std::byte> room);
  void count_taken(size_t bytes, size_t of_segment);
  void look_for_acknowledgements();

  void remove(std::list<Strand>::iterator strand);
  void reap();

  std::shared_ptr<BlockPool> pool_;
  size_t window_;
  size_t acknowledgement_step_;
  std::function<void()> on_loss_;
  uint64_t session_;
  uint64_t peer_session_ = 0;
  std::list<Strand> strands_;  // Short segments take the first, so that they do not overtake each other.
  std::vector<pollfd> polled_;
  Totals totals_;
  bool has_ended_in_order_ = false;
  bool is_forgotten_ = false;
  std::string problem_;

  std::deque<Segment> sent_;
  uint64_t first_sent_ = 0;
  uint64_t first_unwritten_ = 0;
  uint64_t first_unacknowledged_ = 0;
  std::set<uint64_t> stranded_;  // Their sockets have gone.
  size_t held_bytes_ = 0;
  size_t held_at_last_look_ = 0;
  // send() copies ahead of what it reports as sent, which is only what the system has.
  size_t unreported_ = 0;
  size_t reportable_ = 0;
  unsigned long_segments_ = 0;
  bool is_pressed_ = false;

  uint64_t next_ = 0;  // The segment whose turn it is, and how much of it has been handed on.
  size_t taken_ = 0;
  std::map<uint64_t, Segment> early_;
  size_t early_bytes_ = 0;
  size_t owed_bytes_ = 0;  // Handed on, and not acknowledged yet.
  int unanswered_beats_ = 0;
};

}  // namespace unisono::impl
