#include "reshard/gpu_shards.h"

#include <set>

#include "reshard/gpu_copies.h"

namespace unisono::impl {
namespace {

// The bytes from a shard's lowest element to the end of its highest.
struct Footprint {
  explicit Footprint(const unisono_shard& shard) : bytes(kTypes[shard.type].size) {
    const std::vector<ptrdiff_t> strides = strides_of(shard);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const size_t reach = (shard.shape[axis] - 1) * size_t(std::abs(strides[axis])) * kTypes[shard.type].size;
      bytes += reach;
      before_data += strides[axis] < 0 ? reach : 0;
    }
  }

  size_t bytes;
  size_t before_data = 0;
};

std::span<const std::byte> memory_of(const unisono_shard& shard) {
  const Footprint footprint(shard);
  return {static_cast<const std::byte*>(shard.data) - footprint.before_data, footprint.bytes};
}

// Another rank's shard, whose memory begins at `mapped` here.
unisono_shard shard_at(const Claim& claim, std::byte* mapped) {
  unisono_shard shard{.type = claim.type,
                      .dimensions = int(claim.box.shape.size()),
                      .shape = claim.box.shape.data(),
                      .corner = claim.box.corner.data(),
                      .strides = claim.strides.data()};
  shard.data = mapped + Footprint(shard).before_data;
  return shard;
}

std::vector<DeviceSharing::Offer> offers_for(std::span<const DirectCopy> direct, const OwnShards& own) {
  std::set<std::pair<int, size_t>> seen;
  std::vector<DeviceSharing::Offer> offers;
  for (const DirectCopy& copy : direct) {
    if (copy.taker->rank == own.rank || !seen.emplace(copy.taker->rank, copy.holder->index).second) continue;
    const std::span memory = memory_of(own.have[copy.holder->index]);
    offers.push_back({copy.taker->rank, copy.holder->index, memory.data(), memory.size()});
  }
  return offers;
}

std::vector<StridedCopy> copies_for(std::span<const DirectCopy> direct, const OwnShards& own,
                                    const DeviceSharing::Mapped& mapped) {
  std::vector<StridedCopy> copies;
  for (const auto& [box, holder, taker] : direct) {
    if (taker->rank != own.rank) continue;
    const unisono_shard source = holder->rank == own.rank ? own.have[holder->index]
                                                          : shard_at(*holder, mapped.at({holder->rank, holder->index}));
    describe_copies(View(source, box), View(own.want[taker->index], box), 0, box.count(), copies);
  }
  return copies;
}

}  // namespace

void GpuShards::admit(const Roster& roster, std::span<const unisono_shard> shards, void* stream) {
  for (const unisono_shard& shard : shards) {
    if (!is_on_gpu(shard)) continue;
    if (!device_) device_ = open_device(roster, shard.data, stream);
    if (!copier_) copier_ = device_->make_strided_copier();
    const std::span memory = memory_of(shard);
    device_->admit_buffer(("shard of " + quote(shard.name)).c_str(), memory.data(), memory.size());
  }
  if (stream == nullptr) return;
  if (!device_) device_ = open_device(roster, nullptr, stream);
  device_->admit_stream(stream);
}

bool GpuShards::bind(const CompositeCall& call, const DeviceSharing& sharing, std::span<const DirectCopy> direct,
                     const OwnShards& own, Tensors& tensors) {
  const DeviceSharing::Mapped mapped = sharing.trade(offers_for(direct, own));
  const std::vector<std::string> all = call.all_gather([&] {
    std::string packed;
    for (const auto& [shard, address] : mapped) packed += address == nullptr ? pack(shard.first, shard.second) : "";
    if (packed.empty() && copier_) copier_->keep(copies_for(direct, own, mapped));
    return packed;
  });
  std::set<std::pair<int, uint64_t>> refused;
  for (const std::string& packed : all) {
    for (Reader reader(packed); !reader.rest().empty();) {
      const int rank = reader.take<int>();
      refused.emplace(rank, reader.take<uint64_t>());
    }
  }
  for (auto& [name, tensor] : tensors) {
    for (Claim& claim : tensor.claims)
      claim.is_private |= !claim.is_wanted && refused.contains({claim.rank, claim.index});
  }
  return refused.empty();
}

void GpuShards::follow(const CompositeCall& call, void* stream) const {
  if (copier_ || stream != nullptr) call.wait_for("its stream", device_->mark(stream));
}

}  // namespace unisono::impl
