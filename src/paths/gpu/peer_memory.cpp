#include "paths/gpu/peer_memory.h"

namespace unisono::impl {
namespace {

// Goes with a descriptor: that of the sender's area, or else of a mapping.
struct Delivery {
  int sender;
  bool is_area;
  MappingNotice notice;
};

bool offer(const PeerMemory::Label& label, const Descriptor& content, const Delivery& delivery) {
  return DescriptorBox::offer(label, content, std::as_bytes(std::span(&delivery, 1)));
}

}  // namespace

PeerMemory::~PeerMemory() {
  if (exports_) exports_->close();
}

void PeerMemory::open() {
  if (exports_) return;
  file_ = create_shared_file(sizeof(Area));
  area_ = std::reinterpret_pointer_cast<Area>(map_shared(file_, sizeof(Area)));
  box_.emplace();
  exports_ = ExportTable::create({area_, &area_->exports});
}

PeerMemory::Label PeerMemory::label() {
  const std::scoped_lock lock(mutex_);
  open();
  return box_->label();
}

void PeerMemory::introduce(int rank, const Label& label) {
  const std::scoped_lock lock(mutex_);
  if (rank != roster_.rank) peers_[rank].label = label;
}

bool PeerMemory::has_met(int rank) {
  const std::scoped_lock lock(mutex_);
  if (rank == roster_.rank) return area_ != nullptr;
  const auto found = peers_.find(rank);
  return found != peers_.end() && found->second.area && found->second.has_our_area;
}

void PeerMemory::take_deliveries() {
  for (Delivery delivery{};
       const Descriptor content = box_->take_if_any(std::as_writable_bytes(std::span(&delivery, 1)));) {
    Peer& peer = peers_[delivery.sender];
    if (!delivery.is_area) {
      peer.imports.value().take(delivery.notice, content);
      continue;
    }
    peer.area = std::reinterpret_pointer_cast<Area>(map_shared(content, sizeof(Area)));
    peer.imports.emplace(std::shared_ptr<ExportDirectory>(peer.area, &peer.area->exports),
                         roster_.member(delivery.sender).process);
  }
}

// Two ranks may each wait for room in the other's box, so it also empties its own.
bool PeerMemory::exchange() {
  const std::scoped_lock lock(mutex_);
  if (!exports_) return true;
  take_deliveries();
  bool is_done = true;
  for (auto& [rank, peer] : peers_) {
    if (!peer.label || peer.has_our_area) continue;
    peer.has_our_area = offer(*peer.label, file_, {.sender = roster_.rank, .is_area = true});
    is_done &= peer.has_our_area;
  }
  const auto deliver = [&](int importer, const MappingNotice& notice) {
    return offer(peers_.at(importer).label.value(), export_mapping(notice.mapping.base), {roster_.rank, false, notice});
  };
  return exports_->deliver_notices(deliver) && is_done;
}

LinkArea& PeerMemory::link(int sender, int receiver) {
  const std::scoped_lock lock(mutex_);
  open();
  return **links_in_use_.insert(&area_of(sender).links.at(roster_.local_rank_of(receiver))).first;
}

HandshakeChunk& PeerMemory::handshakes(int sender, size_t chunk) {
  const std::scoped_lock lock(mutex_);
  open();
  return **handshakes_in_use_.insert(&area_of(sender).handshakes.at(chunk)).first;
}

// The contexts of one process share the GPU's addresses.
std::optional<BufferHandle> PeerMemory::share(const Allocation& allocation, size_t bytes, int importer, bool may_wait) {
  if (allocation.kind == MemoryKind::pageable) return std::nullopt;
  if (roster_.is_in_this_process(importer)) return BufferHandle{allocation.address};
  return exports_->share(allocation, bytes, importer, may_wait);
}

std::optional<CUdeviceptr> PeerMemory::resolve(const BufferHandle& buffer, int owner) {
  if (buffer.kind == BufferHandle::Kind::address) return buffer.offset;
  const std::scoped_lock lock(mutex_);
  ImportTable& imports = peers_.at(owner).imports.value();
  if (const std::optional<CUdeviceptr> address = imports.resolve(buffer)) return address;
  take_deliveries();
  return imports.resolve(buffer);
}

Steps PeerMemory::probe(BufferHandle buffer, int owner, std::string& refusal) {
  const auto is_over = [&] {
    try {
      return resolve(buffer, owner).has_value();
    } catch (const Error& error) {
      refusal = error.what();
      return true;
    }
  };
  while (!is_over()) co_yield Progress::stuck;
}

void PeerMemory::sweep() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !exports_) return;
  exports_->sweep();
  for (auto& [rank, peer] : peers_) {
    if (peer.imports) peer.imports->sweep();
  }
}

void PeerMemory::release_streams() {
  const std::scoped_lock lock(mutex_);
  for (LinkArea* link : links_in_use_) {
    link->sent.release();
    link->taken.release();
  }
  for (HandshakeChunk* chunk : handshakes_in_use_) std::ranges::for_each(*chunk, &Handshake::release);
}

}  // namespace unisono::impl
