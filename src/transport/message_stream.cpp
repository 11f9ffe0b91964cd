#include "transport/message_stream.h"

#include "base/bytes.h"

namespace unisono::impl {

using Length = uint64_t;

MessageStream::Framed MessageStream::frame(std::string_view message) {
  return std::make_shared<const std::string>(pack(Length{message.size()}).append(message));
}

void MessageStream::send(Framed message) {
  outgoing_.push_back(std::move(message));
  flush();
}

bool MessageStream::flush() {
  while (!outgoing_.empty() && !closed()) {
    sent_ += socket_.send(std::string_view(*outgoing_.front()).substr(sent_));
    if (sent_ < outgoing_.front()->size()) return closed();
    outgoing_.pop_front();
    sent_ = 0;
  }
  return true;
}

bool MessageStream::fill(size_t bytes) {
  if (received_ < bytes) {
    incoming_.resize(bytes);
    const size_t arrived = socket_.receive(&incoming_[received_], bytes - received_);
    received_ += arrived;
    exhausted_ = arrived == 0 && socket_.closed();
  }
  return received_ >= bytes;
}

std::optional<std::string> MessageStream::receive() {
  if (!fill(sizeof(Length))) return std::nullopt;
  const auto length = Reader(incoming_).take<Length>();
  overlong_ = length > longest_;
  if (overlong_ || !fill(sizeof(Length) + length)) return std::nullopt;
  received_ = 0;
  return std::move(std::exchange(incoming_, {}).erase(0, sizeof(Length)));
}

}  // namespace unisono::impl
