#include "paths/multicast/flow.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace unisono::impl {
namespace {

constexpr uint32_t kLeastWindow = 32;
// Chance alone would not lose so many in a row, even where packets are dropped in batches.
constexpr uint32_t kUnheardUntilDeaf = 512;
// One silence proves nothing, however wide the window: its packets may only be late.
constexpr uint32_t kMostUnheardAtOnce = kUnheardUntilDeaf / 4;
// A note can overtake packets that take another queue.
constexpr Seconds kReordering = 1ms;

}  // namespace

std::vector<int> tree_neighbours(int hosts, int source, int self) {
  const unsigned place = (self - source + hosts) % hosts;
  std::vector<int> neighbours;
  if (place != 0) neighbours.push_back((self - int(std::bit_floor(place)) + hosts) % hosts);
  for (unsigned distance = std::bit_ceil(place + 1); place + distance < unsigned(hosts); distance *= 2) {
    neighbours.push_back((self + int(distance)) % hosts);
  }
  return neighbours;
}

Flow::Flow(const Shape& shape, Pace& pace, Wire& wire)
    : shape_(shape),
      pace_(pace),
      wire_(wire),
      present_(shape.packets, is_source()),
      whole_(is_source() ? shape.packets : 0) {
  for (const int host : tree_neighbours(shape.hosts, shape.source, shape.self)) {
    if (!is_source() && parent_ < 0) {
      parent_ = host;
    } else {
      children_.push_back({host});
    }
  }
}

bool Flow::keep(uint32_t index) {
  if (present_[index]) return false;
  present_[index] = true;
  while (whole_ < shape_.packets && present_[whole_]) ++whole_;
  return true;
}

bool Flow::hear(uint32_t index, uint16_t stride, Seconds now) {
  if (is_source() || index >= shape_.packets) return false;
  pace_.unheard[shape_.source] = 0;
  reached_ = std::max(reached_, index + 1);
  stride_ = stride;
  last_news_ = now;
  return keep(index);
}

bool Flow::read(int from, const FlowNote& note, Seconds now) {
  const bool is_range = note.kind == FlowNote::Kind::request || note.kind == FlowNote::Kind::repair;
  if (uint64_t{note.first} + (is_range ? note.count : 0) > shape_.packets) return false;
  if (from == parent_) {
    for (uint32_t i = 0; note.kind == FlowNote::Kind::repair && i < note.count; ++i) keep(note.first + i);
    if (note.kind != FlowNote::Kind::sent) return note.kind == FlowNote::Kind::repair;
    announce(note.first, note.count);
    last_news_ = now;
    return true;
  }
  const auto child = std::ranges::find(children_, from, &Child::host);
  if (child == children_.end()) return false;
  switch (note.kind) {
    case FlowNote::Kind::acknowledged:
      child->acknowledged = std::max(child->acknowledged, note.first);
      worst_losses_ = std::max(worst_losses_, note.count);
      return true;
    case FlowNote::Kind::request: child->wanted.push_back({note.first, note.first + note.count}); return true;
    case FlowNote::Kind::deaf: return deaf_below_ = true;
    default: return false;
  }
}

uint32_t Flow::least_of_subtree() const {
  uint32_t least = whole_;
  for (const Child& child : children_) least = std::min(least, child.acknowledged);
  return least;
}

void Flow::announce(uint32_t end, uint32_t multicast) {
  if (end <= announced_) return;
  announced_ = end;
  multicast_ = multicast;
  for (const Child& child : children_) {
    if (child.acknowledged < end) wire_.tell(child.host, {FlowNote::Kind::sent, shape_.id, end, multicast});
  }
}

void Flow::count_unheard(uint32_t packets) {
  uint32_t& unheard = pace_.unheard[shape_.source];
  unheard += std::min(packets, kMostUnheardAtOnce);
  if (unheard >= kUnheardUntilDeaf) pace_.deaf = deaf_below_ = true;
}

void Flow::ask_for_gaps(uint32_t end) {
  while (examined_ < end) {
    const uint32_t first = examined_;
    const bool is_gap = !present_[first];
    while (examined_ < end && present_[examined_] != is_gap) ++examined_;
    if (!is_gap) continue;
    wire_.tell(parent_, {FlowNote::Kind::request, shape_.id, first, examined_ - first});
    worst_losses_ = std::max(worst_losses_, own_losses_ += examined_ - first);
    if (first >= reached_ && first < multicast_) count_unheard(std::min(examined_, multicast_) - first);
  }
}

// Requests are answered in their order, so one that must be held also holds those behind it.
void Flow::repair(Child& child) {
  while (!child.wanted.empty()) {
    auto& [first, end] = child.wanted.front();
    uint32_t count = 0;
    while (first + count < end && count < kLongestRepair && present_[first + count]) ++count;
    if (count == 0 && first != end) return;
    if (count != 0) wire_.tell(child.host, {FlowNote::Kind::repair, shape_.id, first, count});
    first += count;
    if (first == end) child.wanted.pop_front();
  }
}

// All hosts acknowledge at the same points, so the levels of the tree add no lag.
void Flow::acknowledge() {
  if (deaf_below_ && !std::exchange(told_deaf_, true)) wire_.tell(parent_, {FlowNote::Kind::deaf, shape_.id, 0, 0});
  const uint32_t least = least_of_subtree();
  const bool is_awaited = least == shape_.packets || (acknowledged_ < announced_ && least >= announced_);
  if (least == acknowledged_ || (!is_awaited && least / stride_ == acknowledged_ / stride_)) return;
  acknowledged_ = least;
  wire_.tell(parent_, {FlowNote::Kind::acknowledged, shape_.id, least, worst_losses_});
}

// Light loss is taken for noise, and heavy loss for a full queue. The window grows only while no queue builds up, since
// every packet that overflows one costs a repair for each host behind it.
void Flow::adapt_window(Seconds now) {
  const Seconds round_trip = now - stretch_.sent_at;
  pace_.least_round_trip = std::min(pace_.least_round_trip, round_trip);
  pace_.round_trip += (round_trip - pace_.round_trip) / 4;
  if ((worst_losses_ - stretch_.losses_before) * 16 > stretch_.end - stretch_.first) {
    pace_.window -= pace_.window / 4;
  } else if (round_trip < 2 * pace_.least_round_trip + 1ms && reached_ < shape_.packets) {
    pace_.window += pace_.window / 8;
  }
  pace_.window = std::clamp(pace_.window, std::min(kLeastWindow, pace_.most_window), pace_.most_window);
  stretch_ = {stretch_.end, stretch_.end, worst_losses_, now};
}

void Flow::send(Seconds now) {
  if (const uint32_t least = least_of_subtree(); std::exchange(acknowledged_, least) != least) last_news_ = now;
  if (stretch_.end != stretch_.first && acknowledged_ >= stretch_.end) adapt_window(now);
  // From here on everything travels as repairs, which is a broadcast down the tree.
  if (deaf_below_) return announce(shape_.packets, reached_);

  const uint32_t window = std::max(2U, pace_.window / shape_.rivals);
  const auto stride = uint16_t(std::bit_floor(std::max(window / 4, std::min(window / 2, 16U))));
  const auto end = uint32_t(std::min<uint64_t>(shape_.packets, uint64_t{acknowledged_} + window));
  if (const uint32_t sent = reached_ < end ? wire_.multicast(shape_.id, reached_, end - reached_, stride) : 0;
      sent != 0) {
    reached_ += sent;
    last_news_ = now;
    const uint32_t timed = reached_ == shape_.packets ? reached_ : reached_ / stride * stride;
    if (stretch_.end == stretch_.first && timed > reached_ - sent)
      stretch_ = {stretch_.first, timed, stretch_.losses_before, now};
  }
  if (reached_ == shape_.packets || now - last_news_ > 2 * pace_.round_trip + kReordering) announce(reached_, reached_);
}

void Flow::act(Seconds now, bool drained) {
  if (is_done()) return;
  if (is_source()) {
    send(now);
  } else {
    ask_for_gaps(drained && now - last_news_ >= kReordering ? std::max(announced_, reached_) : reached_);
    acknowledge();
  }
  for (Child& child : children_) repair(child);
}

}  // namespace unisono::impl
