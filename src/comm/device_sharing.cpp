#include "comm/device_sharing.h"

namespace unisono::impl {
namespace {

constexpr const char* kTheOthersMemory = "the memory of the other ranks on its GPU";

struct TicketHeader {
  int64_t importer;
  uint64_t key;
  uint64_t length;
};

}  // namespace

DeviceSharing::DeviceSharing(const CompositeCall& call, const Communicator& communicator, Device* device)
    : call_(call), rank_(communicator.rank()), device_(device) {
  const bool may_share = communicator.settings().allows(TransportKind::cuda);
  std::vector<Device::Card> cards;
  std::map<std::pair<int, uint64_t>, int> lowest;
  for (const std::string& packed :
       call.all_gather([&] { return pack(device != nullptr ? device->card() : Device::Card{}); })) {
    const int rank = int(cards.size());
    const uint64_t gpu = cards.emplace_back(Reader(packed).take<Device::Card>()).gpu;
    const int place = may_share ? communicator.roster().host_of[rank] : rank;
    gpu_of_.push_back(gpu != 0 ? lowest.try_emplace({place, gpu}, rank).first->second : kNoGpu);
  }
  if (device == nullptr) return;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (is_mate(rank)) device->introduce(rank, cards[rank]);
  }
  call.wait_for(kTheOthersMemory, [&] { return device->exchange(); });
}

DeviceSharing::Mapped DeviceSharing::trade(std::span<const Offer> offers) const {
  const std::vector<std::string> all = call_.all_gather([&] {
    std::string packed;
    for (const Offer& offer : offers) {
      const std::string ticket = device_->share(offer.data, offer.bytes, offer.importer);
      packed += pack(TicketHeader{offer.importer, offer.key, ticket.size()}) + ticket;
    }
    return packed;
  });
  Mapped mapped;
  if (device_ == nullptr) return mapped;
  for (int owner = 0; owner < std::ssize(all); ++owner) {
    for (Reader reader(all[owner]); !reader.rest().empty();) {
      const auto header = reader.take<TicketHeader>();
      const std::string_view ticket = reader.take(header.length);
      if (header.importer != rank_) continue;
      std::optional<std::byte*> address = nullptr;
      // The owner may be waiting for this rank's descriptors in the same way.
      call_.wait_for(kTheOthersMemory, [&] {
        device_->exchange();
        return ticket.empty() || (address = device_->resolve(ticket, owner)).has_value();
      });
      mapped[{owner, header.key}] = address.value_or(nullptr);
    }
  }
  call_.wait_for(kTheOthersMemory, [&] { return device_->exchange(); });
  return mapped;
}

}  // namespace unisono::impl
