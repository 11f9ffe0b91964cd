#include "transport/bond.h"

#include "cpu/copies.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr size_t kLongestSegment = BlockPool::kLongestBlock - sizeof(SegmentHeader);
// Where several sockets share the work. Longer segments would leave them unevenly loaded.
constexpr size_t kLongestStripe = 65 * kKiB;
constexpr size_t kShortestStripe = 16 * kKiB;
// What a segment counts for besides its data, so that the window also bounds the memory that short ones take.
constexpr size_t kSegmentOverhead = 128;

bool is_usable(const Strand& strand) { return !strand.is_retiring && !strand.is_void && !strand.socket().closed(); }

}  // namespace

Bond::Bond(std::shared_ptr<BlockPool> pool, size_t window, std::function<void()> on_loss)
    : pool_(std::move(pool)),
      window_(window),
      acknowledgement_step_(std::min(window / 4, 768 * kKiB)),
      on_loss_(std::move(on_loss)),
      session_(random_word() | 1) {}

// Sending.

// Of one of its sockets. A link that has not shown its rate yet counts as the best.
double Bond::rate_of_link(uint16_t link) const {
  double own = 0;
  double best = 1;
  for (const Strand& strand : strands_) {
    best = std::max(best, strand.rate());
    if (strand.name().link == link) own = std::max(own, strand.rate());
  }
  return own != 0 ? own : best;
}

// None if the best is still busy. Two sockets of one name are one way, of which the first is used.
Strand* Bond::choose_strand(size_t bytes) {
  const auto first = std::ranges::find_if(strands_, is_usable);
  if (first == strands_.end()) return nullptr;
  Strand* best = &*first;
  if (bytes >= kShortestStripe && first->name() != strands_.back().name()) {
    Seconds shortest = Seconds::max();
    for (Strand& strand : strands_) {
      const Seconds time =
          is_usable(strand) ? strand.time_to_deliver(bytes, rate_of_link(strand.name().link)) : shortest;
      if (time < shortest) std::tie(best, shortest) = std::pair(&strand, time);
    }
  }
  return best->is_writing() ? nullptr : best;
}

SegmentHeader Bond::next_header() {
  owed_bytes_ = 0;
  return {.acknowledged = next_};
}

// Returns how many of the `left` bytes it has taken, which begin `skipped` bytes into `parts`.
size_t Bond::cut_segment(std::span<const iovec> parts, size_t skipped, size_t left) {
  if (strands_.empty() || needs_reading() || !stranded_.empty()) return 0;
  const size_t longest =
      std::min(strands_.front().name() != strands_.back().name() ? kLongestStripe : kLongestSegment, window_ / 2);
  const size_t bytes = divide_up(left, divide_up(left, longest));
  Strand* const strand = choose_strand(bytes);
  if (strand == nullptr) return 0;
  std::byte* room = sent_.emplace_back(Segment{pool_->take(sizeof(SegmentHeader) + bytes), bytes}).block.get();
  room += sizeof(SegmentHeader);
  for (size_t done = 0; done < bytes; parts = parts.subspan(1)) {
    const size_t start = std::min(skipped, parts.front().iov_len);
    const size_t count = std::min(parts.front().iov_len - start, bytes - done);
    copy_plain(room + done, static_cast<const std::byte*>(parts.front().iov_base) + start, count);
    skipped -= start;
    done += count;
  }
  held_bytes_ += bytes + kSegmentOverhead;
  unreported_ += bytes;
  dispatch(*strand, first_sent_ + sent_.size() - 1);
  return bytes;
}

void Bond::dispatch(Strand& strand, uint64_t number) {
  Segment& sent = segment(number);
  SegmentHeader header = next_header();
  header.number = number;
  header.bytes = uint32_t(sent.bytes);
  sent.was_pressed = is_pressed_ && sent.bytes >= kShortestStripe;
  if (sent.was_pressed) header.flags = SegmentHeader::pressed;
  std::memcpy(sent.block.get(), &header, sizeof header);
  sent.carrier = &strand;
  strand.departure = number;
  strand.begin({sent.block.get(), sizeof header + sent.bytes});
  push(strand);
  // One in five, which does not fall into step with the pieces of a call.
  if (header.bytes >= kShortestStripe && ++long_segments_ % 5 == 0) is_pressed_ = strand.socket().traffic().is_held_up;
}

void Bond::push(Strand& strand) {
  if (!strand.flush() || !strand.departure) return;
  segment(*strand.departure).is_written = true;
  strand.departure.reset();
  for (; first_unwritten_ < first_sent_ + sent_.size() && segment(first_unwritten_).is_written; ++first_unwritten_)
    reportable_ += segment(first_unwritten_).bytes;
}

void Bond::flush() {
  for (Strand& strand : strands_) push(strand);
  release_acknowledged();
  while (!stranded_.empty()) {
    Strand* const strand = choose_strand(segment(*stranded_.begin()).bytes);
    if (strand == nullptr) break;
    dispatch(*strand, stranded_.extract(stranded_.begin()).value());
  }
  if (owed_bytes_ < acknowledgement_step_) return;
  const auto idle =
      std::ranges::find_if(strands_, [](const Strand& one) { return is_usable(one) && !one.is_writing(); });
  if (idle != strands_.end()) send_header(*idle);
}

void Bond::send_header(Strand& strand, uint32_t flags) {
  if (strand.is_writing()) return;
  SegmentHeader header = next_header();
  header.flags = flags;
  strand.begin(header);
  strand.flush();
}

// A segment that had arrived after all may be half out for a second time, and must then go out in full.
void Bond::release_acknowledged() {
  for (; first_sent_ < first_unacknowledged_; ++first_sent_, sent_.pop_front()) {
    const Segment& oldest = sent_.front();
    if (oldest.carrier != nullptr && oldest.carrier->departure == first_sent_) break;
    stranded_.erase(first_sent_);
    held_bytes_ -= oldest.bytes + kSegmentOverhead;
    totals_.moved += oldest.bytes;
    if (oldest.was_pressed) totals_.pressed += oldest.bytes;
  }
  held_at_last_look_ = std::min(held_at_last_look_, held_bytes_);
}

size_t Bond::send(std::span<const iovec> parts) {
  if (needs_reading() || held_bytes_ >= held_at_last_look_ + acknowledgement_step_) look_for_acknowledgements();
  flush();
  size_t offered = 0;
  for (const iovec& part : parts) offered += part.iov_len;
  while (unreported_ < offered && cut_segment(parts, unreported_, offered - unreported_) != 0) {
  }
  reap();
  unreported_ -= reportable_;
  return std::exchange(reportable_, 0);
}

// Receiving.

// The other end may have dropped its stream and begun another, or be talking to one that this end has dropped.
void Bond::greet(Strand& strand, const SegmentHeader& header) {
  strand.is_greeted = true;
  if (peer_session_ != 0 && header.number != peer_session_) is_forgotten_ = true;
  strand.is_void = is_forgotten_ || (header.acknowledged != 0 && header.acknowledged != session_);
  if (!strand.is_void) peer_session_ = header.number;
}

// Reads headers until one has data behind it. Returns whether a segment is arriving.
bool Bond::begin_arrival(Strand& strand) {
  while (strand.arrival.bytes == 0) {
    const std::optional<SegmentHeader> header = strand.is_void ? std::nullopt : strand.read_header();
    if (!header) return false;
    unanswered_beats_ = 0;
    if (!strand.is_greeted) {
      greet(strand, *header);
    } else if (header->acknowledged > first_unwritten_ || header->bytes > kLongestSegment ||
               early_bytes_ > 2 * kWidestWindow) {
      problem_ = "the peer sent a malformed segment";
      strand.is_void = true;
    } else {
      first_unacknowledged_ = std::max(first_unacknowledged_, header->acknowledged);
      strand.is_retiring |= (header->flags & SegmentHeader::last) != 0;
      strand.arrival = {header->number, header->bytes};
      totals_.moved += header->bytes;
      if ((header->flags & SegmentHeader::pressed) != 0) totals_.pressed += header->bytes;
    }
  }
  return true;
}

// What has been read of it before has been handed on, and so is not missed. Returns whether anything was there.
bool Bond::read_aside(Strand& strand) {
  Strand::Arrival& arrival = strand.arrival;
  if (!arrival.aside) arrival.aside = pool_->take(arrival.bytes);
  const size_t bytes = strand.read(std::span(arrival.aside.get(), arrival.bytes).subspan(arrival.position));
  arrival.position += bytes;
  if (arrival.position < arrival.bytes) return bytes != 0;
  if (arrival.number >= next_ &&
      early_.try_emplace(arrival.number, Segment{std::move(arrival.aside), arrival.bytes}).second)
    early_bytes_ += arrival.bytes + kSegmentOverhead;
  arrival = {};
  return true;
}

void Bond::count_taken(size_t bytes, size_t of_segment) {
  taken_ += bytes;
  if (taken_ < of_segment) return;
  if (const auto entry = early_.extract(next_)) early_bytes_ -= entry.mapped().bytes + kSegmentOverhead;
  owed_bytes_ += of_segment + kSegmentOverhead;
  taken_ = 0;
  ++next_;
}

// A segment whose turn it is goes straight to `room`. Those ahead of it are set aside, since it may lie behind them.
size_t Bond::read_in_turn(Strand& strand, std::span<std::byte> room) {
  while (begin_arrival(strand)) {
    Strand::Arrival& arrival = strand.arrival;
    if (arrival.aside || arrival.number != next_ || arrival.position != taken_) {
      if (!read_aside(strand) || early_.contains(next_)) break;
      continue;
    }
    const size_t bytes = strand.read(room.first(std::min(room.size(), arrival.bytes - arrival.position)));
    arrival.position += bytes;
    count_taken(bytes, arrival.bytes);
    if (arrival.position == arrival.bytes) arrival = {};
    return bytes;
  }
  return take_early(room);
}

size_t Bond::take_early(std::span<std::byte> room) {
  if (early_.empty() || early_.begin()->first != next_) return 0;
  const Segment& whole = early_.begin()->second;
  const size_t bytes = std::min(room.size(), whole.bytes - std::min(taken_, whole.bytes));
  copy_plain(room.data(), whole.block.get() + taken_, bytes);
  count_taken(bytes, whole.bytes);
  return bytes;
}

size_t Bond::read_any(std::span<std::byte> room) {
  if (const size_t bytes = take_early(room)) return bytes;
  if (strands_.size() == 1) return read_in_turn(strands_.front(), room);
  for (Strand& strand : strands_) {
    const bool is_likely = strand.holds_input() || (strand.arrival.bytes != 0 && strand.arrival.number == next_);
    if (const size_t bytes = is_likely ? read_in_turn(strand, room) : 0) return bytes;
  }
  polled_.clear();
  for (const Strand& strand : strands_) polled_.push_back(strand.socket().interest());
  wait_for_any(polled_, 0s);
  auto polled = polled_.begin();
  for (Strand& strand : strands_) {
    if (const size_t bytes = (polled++)->revents != 0 ? read_in_turn(strand, room) : 0) return bytes;
  }
  return 0;
}

size_t Bond::receive(std::byte* data, size_t capacity) {
  size_t bytes = read_any({data, capacity});
  reap();
  if (bytes == 0) bytes = take_early({data, capacity});
  flush();
  return bytes;
}

// It stops at the first data on each socket, which is for receive().
void Bond::look_for_acknowledgements() {
  for (Strand& strand : strands_) begin_arrival(strand);
  release_acknowledged();
  held_at_last_look_ = held_bytes_;
}

bool Bond::holds_input() const {
  return early_.contains(next_) ||
         std::ranges::any_of(strands_, [](const Strand& strand) { return !strand.is_void && strand.holds_input(); });
}

bool Bond::is_backed_up() {
  size_t bytes = early_bytes_;
  for (const Strand& strand : strands_) bytes += strand.socket().unread();
  return bytes >= 16 * kKiB;
}

// What the other machine has acknowledged outlasts this process. A socket's count covers its latest segments.
size_t Bond::unacknowledged() {
  flush();
  reap();
  std::map<const Strand*, size_t> queued;
  for (const Strand& strand : strands_) queued[&strand] = strand.socket().unacknowledged();
  size_t behind = 0;
  size_t at_risk = 0;
  for (uint64_t number = first_sent_ + sent_.size(); number-- > first_unacknowledged_;) {
    const Segment& sent = segment(number);
    behind += sent.bytes;
    size_t& left = queued[sent.carrier];
    if (sent.carrier == nullptr || sent.carrier->departure == number || left != 0) at_risk = behind;
    if (sent.carrier != nullptr && sent.carrier->departure != number) left -= std::min(left, sent.bytes);
  }
  return at_risk - std::min(at_risk, unreported_);
}

void Bond::acknowledge() {
  for (const Strand& strand : strands_) strand.socket().acknowledge_now();
}

void Bond::add_interests(std::vector<pollfd>& interests, bool writing) const {
  const bool is_any_busy = std::ranges::any_of(strands_, &Strand::is_writing);
  const bool can_send = writing && (reportable_ != 0 || (!needs_reading() && !is_any_busy));
  for (const Strand& strand : strands_) {
    pollfd& interest = interests.emplace_back(strand.socket().interest(strand.is_writing() || can_send));
    interest.events |= POLLRDHUP;
  }
}

// Sockets that come and go.

void Bond::add(Socket socket, StrandName name, bool is_dialed) {
  if (!problem_.empty()) return;
  const auto place = std::ranges::find_if(strands_, [&](const Strand& other) { return other.name() > name; });
  Strand& strand = *strands_.emplace(place, std::move(socket), name, is_dialed);
  strand.begin(SegmentHeader{session_, peer_session_});
  has_ended_in_order_ = false;
  unanswered_beats_ = 0;
  flush();
  // The latest acknowledgement may have gone with the socket that this one replaces.
  if (next_ != 0) send_header(strand);
}

// All that has arrived is read first, since its sender may have exited.
void Bond::remove(std::list<Strand>::iterator strand) {
  while (begin_arrival(*strand) && read_aside(*strand)) {
  }
  for (size_t index = 0; index < sent_.size(); ++index) {
    if (sent_[index].carrier != &*strand) continue;
    sent_[index].carrier = nullptr;
    stranded_.insert(first_sent_ + index);
  }
  owed_bytes_ = acknowledgement_step_;
  // The other end takes an orderly end for a sign that this process has gone.
  strand->socket().reset_on_close();
  strands_.erase(strand);
}

void Bond::reap() {
  for (auto next = strands_.begin(); next != strands_.end();) {
    const auto strand = next++;
    if (!strand->is_void && !strand->socket().closed()) continue;
    has_ended_in_order_ = !strand->is_void && strand->socket().error() == 0;
    remove(strand);
    on_loss_();
  }
}

void Bond::drop(const std::function<bool(const Strand&)>& is_unwanted) {
  for (auto next = strands_.begin(); next != strands_.end();) {
    if (const auto strand = next++; is_unwanted(*strand)) remove(strand);
  }
  flush();
}

void Bond::retire(const std::function<bool(const Strand&)>& is_unwanted) {
  for (Strand& strand : strands_) {
    if (!is_unwanted(strand)) continue;
    strand.is_retiring = true;
    send_header(strand, SegmentHeader::last);
  }
}

void Bond::end(std::string problem) {
  while (!strands_.empty()) remove(strands_.begin());
  if (problem_.empty()) problem_ = std::move(problem);
  first_unwritten_ = first_unacknowledged_ = first_sent_ + sent_.size();
  release_acknowledged();
}

void Bond::check() {
  std::vector<Strand*> unused;
  double best_rate = 0;
  for (Strand& strand : strands_)
    strand.measure() ? void(best_rate = std::max(best_rate, strand.rate())) : unused.push_back(&strand);
  for (Strand* const strand : unused) {
    if (best_rate != 0) strand->give_another_chance(best_rate);
  }
  if (held_bytes_ >= kShortestStripe) look_for_acknowledgements();
  if (owed_bytes_ >= kShortestStripe) owed_bytes_ = acknowledgement_step_;
  flush();
  reap();
}

// Beats must not fill the socket of a process that is stopped. Once they cease, TCP's keepalives take over.
void Bond::beat() {
  constexpr int kMostUnansweredBeats = 64;
  if (unanswered_beats_ == kMostUnansweredBeats) return;
  ++unanswered_beats_;
  for (Strand& strand : strands_) send_header(strand);
}

}  // namespace unisono::impl
