#include "paths/multicast/delivery.h"

#include <algorithm>

namespace unisono::impl {
namespace {

constexpr uint32_t kMostPacketsAtOnce = 256;
constexpr int kMostReadsAtOnce = 64;

}  // namespace

Delivery::Delivery(Setting setting, std::vector<Block> blocks)
    : setting_(std::move(setting)), blocks_(std::move(blocks)) {
  const auto rivals = uint32_t(std::ranges::count_if(blocks_, [](const Block& block) { return !block.data.empty(); }));
  flows_.reserve(blocks_.size());
  for (const auto& [source, data] : blocks_) {
    const auto packets = uint32_t(divide_up(data.size(), setting_.payload_bytes));
    flows_.emplace_back(Flow::Shape{uint16_t(flows_.size()), setting_.hosts, source, setting_.self, packets, rivals},
                        setting_.pace, static_cast<Flow::Wire&>(*this));
    for (const int host : tree_neighbours(setting_.hosts, source, setting_.self)) neighbours_.try_emplace(host);
  }
}

std::span<std::byte> Delivery::packets_of(size_t block, uint64_t first, uint64_t count) const {
  if (block >= blocks_.size()) return {};
  const std::span<std::byte> data = blocks_[block].data;
  const std::span<std::byte> rest = data.subspan(std::min(data.size(), first * setting_.payload_bytes));
  return rest.first(std::min(rest.size(), count * setting_.payload_bytes));
}

std::span<std::byte> Delivery::payload_of(const FlowNote& note) const {
  return packets_of(note.flow, note.first, note.kind == FlowNote::Kind::repair ? note.count : 0);
}

uint32_t Delivery::multicast(uint16_t flow, uint32_t first, uint32_t count, uint16_t stride) {
  headers_.resize(std::min(count, kMostPacketsAtOnce));
  outgoing_.clear();
  for (uint32_t index = first; PacketHeader& header : headers_) {
    header = {setting_.communicator, setting_.round, flow, stride, index};
    const std::span<std::byte> payload = packets_of(flow, index++, 1);
    outgoing_.push_back({bytes_of(header), {reinterpret_cast<const char*>(payload.data()), payload.size()}});
  }
  const size_t taken = setting_.datagrams.send(outgoing_);
  moved_ |= taken != 0;
  return uint32_t(taken);
}

void Delivery::hear(std::string_view datagram, Seconds now) {
  const std::optional<Packet> packet = parse_packet(datagram, setting_.communicator, setting_.round);
  if (!packet) return;
  const auto& [header, payload] = *packet;
  const std::span<std::byte> place = packets_of(header.flow, header.index, 1);
  if (place.empty() || place.size() != payload.size() || !flows_[header.flow].hear(header.index, header.stride, now))
    return;
  std::memcpy(place.data(), payload.data(), place.size());
  moved_ = true;
}

void Delivery::read_notes(int host, Neighbour& neighbour, Seconds now) {
  using Reading = Neighbour::Reading;
  for (int reads = 0; reads < kMostReadsAtOnce && !neighbour.ended; ++reads) {
    Link& link = setting_.link_to(host);
    const FlowNote& note = neighbour.incoming;
    if (neighbour.reading == Reading::nothing) {
      link.post_receive(std::as_writable_bytes(std::span(&neighbour.incoming, 1)));
      neighbour.reading = Reading::note;
    }
    const Progress progress = link.test_receive();
    moved_ |= progress != Progress::stuck;
    if (progress != Progress::done) return;
    if (neighbour.reading == Reading::note && !payload_of(note).empty()) {
      link.post_receive(payload_of(note));
      neighbour.reading = Reading::packets;
      continue;
    }
    neighbour.reading = Reading::nothing;
    neighbour.ended = note.kind == FlowNote::Kind::end;
    if (!neighbour.ended && (note.flow >= flows_.size() || !flows_[note.flow].read(host, note, now))) {
      fail(UNISONO_SYSTEM_ERROR, "another host sent a malformed note about multicast");
    }
  }
}

void Delivery::write_notes(int host, Neighbour& neighbour) {
  constexpr size_t kMostNotesAtOnce = 64;
  if (neighbour.outgoing.empty()) return;
  Link& link = setting_.link_to(host);
  if (neighbour.posted_notes == 0) {
    neighbour.parts.clear();
    while (neighbour.posted_notes < std::min(kMostNotesAtOnce, neighbour.outgoing.size())) {
      FlowNote& note = neighbour.outgoing[neighbour.posted_notes++];
      neighbour.parts.push_back({&note, sizeof note});
      const std::span<std::byte> payload = payload_of(note);
      if (!payload.empty()) neighbour.parts.push_back({payload.data(), payload.size()});
    }
    link.post_send(neighbour.parts);
  }
  const Progress progress = link.test_send();
  moved_ |= progress != Progress::stuck;
  for (; progress == Progress::done && neighbour.posted_notes != 0; --neighbour.posted_notes)
    neighbour.outgoing.pop_front();
}

Progress Delivery::advance(Seconds now) {
  moved_ = false;
  for (auto& [host, neighbour] : neighbours_) read_notes(host, neighbour, now);
  bool drained = false;
  for (int reads = 0; reads < kMostReadsAtOnce / 8 && !drained; ++reads) {
    drained = !setting_.datagrams.receive([&](std::string_view datagram) { hear(datagram, now); });
  }
  for (Flow& flow : flows_) flow.act(now, drained);
  if (!said_end_ && std::ranges::all_of(flows_, &Flow::is_done)) {
    said_end_ = true;
    for (auto& [host, neighbour] : neighbours_) neighbour.outgoing.push_back({FlowNote::Kind::end});
  }
  for (auto& [host, neighbour] : neighbours_) write_notes(host, neighbour);
  if (said_end_ && awaited_hosts().empty()) return Progress::done;
  return moved_ ? Progress::moved : Progress::stuck;
}

std::vector<int> Delivery::awaited_hosts() const {
  std::vector<int> hosts;
  for (const auto& [host, neighbour] : neighbours_) {
    if (!neighbour.ended || !neighbour.outgoing.empty()) hosts.push_back(host);
  }
  return hosts;
}

}  // namespace unisono::impl
