#include "transport/strand.h"

#include "cpu/copies.h"

namespace unisono::impl {

Strand::Strand(Socket socket, StrandName name, bool is_dialed)
    : socket_(std::move(socket)), name_(name), is_dialed_(is_dialed), buffer_(4 * kKiB) {
  socket_.read_ahead();
}

void Strand::begin(const SegmentHeader& header) { unsent_ = bytes_of(own_header_ = header); }

void Strand::begin(std::span<const std::byte> segment) {
  unsent_ = {reinterpret_cast<const char*>(segment.data()), segment.size()};
}

bool Strand::flush() {
  if (is_writing()) unsent_.remove_prefix(socket_.send(unsent_));
  return !is_writing();
}

// Short reads go through a buffer, so that a header and a short segment take one system call.
size_t Strand::read(std::span<std::byte> room) {
  if (unread_.empty()) {
    if (room.size() >= buffer_.size()) return socket_.receive(room.data(), room.size());
    unread_ = std::span(buffer_).first(socket_.receive(buffer_.data(), buffer_.size()));
  }
  const size_t bytes = std::min(room.size(), unread_.size());
  copy_plain(room.data(), unread_.data(), bytes);
  unread_ = unread_.subspan(bytes);
  return bytes;
}

std::optional<SegmentHeader> Strand::read_header() {
  while (header_bytes_ < sizeof header_) {
    const size_t bytes = read(std::as_writable_bytes(std::span(&header_, 1)).subspan(header_bytes_));
    if (bytes == 0) return std::nullopt;
    header_bytes_ += bytes;
  }
  header_bytes_ = 0;
  return header_;
}

// The rate goes by the time in which the socket had something to deliver, and so not by how much it was given.
bool Strand::measure() {
  const Socket::Traffic traffic = socket_.traffic();
  silence_.sample(traffic);
  const uint64_t bytes = traffic.delivered - measured_.delivered;
  const Seconds busy = traffic.busy - measured_.busy;
  const bool is_enough = bytes >= 512 * kKiB || (traffic.is_held_up && bytes >= 32 * kKiB);
  if (is_enough && busy < 20ms) return true;
  measured_ = traffic;
  if (!is_enough) return false;
  const double latest = double(bytes) / busy.count();
  rate_ = rate_ == 0 ? latest : (rate_ + latest) / 2;
  return true;
}

}  // namespace unisono::impl
