#pragma once

#include "cuda/memory/imports.h"
#include "os/local_datagrams.h"
#include "os/pages.h"
#include "paths/gpu/flag_page.h"
#include "paths/gpu/gpu.h"

namespace unisono::impl {

// What the messages from one rank to another need, if they go ahead.
struct alignas(64 * kKiB) LinkArea {
  static constexpr size_t kRingBytes = 512 * kKiB - 2 * kCacheLine;

  alignas(kCacheLine) Counter sent;   // Their data is there.
  alignas(kCacheLine) Counter taken;  // It has been read.
  alignas(kCacheLine) std::array<std::byte, kRingBytes> ring;
};

// A context pins only the chunks that it uses.
struct alignas(64 * kKiB) HandshakeChunk : std::array<Handshake, 2048> {};

// The memory that a rank and the others on its GPU reach of each other: their buffers, and an area of host memory that
// each has. Any thread may use it, and nothing here waits.
class PeerMemory {
 public:
  using Label = DescriptorBox::Label;
  static constexpr size_t kHandshakeChunks = 32;

  explicit PeerMemory(const Roster& roster) : roster_(roster) {}
  PeerMemory(const PeerMemory&) = delete;
  PeerMemory& operator=(const PeerMemory&) = delete;
  ~PeerMemory();

  // Two ranks meet by trading labels, and introducing each other.
  Label label();
  void introduce(int rank, const Label& label);
  [[nodiscard]] bool has_met(int rank);
  // Hands over what is due to others, and takes what has come. Returns whether nothing is due any more.
  bool exchange();

  // These need the ranks to have met.
  LinkArea& link(int sender, int receiver);
  HandshakeChunk& handshakes(int sender, size_t chunk);

  // In the current context. See ExportTable and ImportTable.
  std::optional<BufferHandle> share(const Allocation& allocation, size_t bytes, int importer, bool may_wait);
  std::optional<CUdeviceptr> resolve(const BufferHandle& buffer, int owner);
  // Tries to map the owner's buffer. The text says why that failed, or is empty.
  Steps probe(BufferHandle buffer, int owner, std::string& refusal);

  void sweep();
  void release_streams();

 private:
  struct Area {
    ExportDirectory exports;
    std::array<HandshakeChunk, kHandshakeChunks> handshakes;
    std::array<LinkArea, kMostGpuLocalRanks> links;  // By the receiver's local rank.
  };

  struct Peer {
    std::optional<Label> label;
    bool has_our_area = false;
    std::shared_ptr<Area> area;
    std::optional<ImportTable> imports;
  };

  void open();
  Area& area_of(int rank) { return rank == roster_.rank ? *area_ : *peers_.at(rank).area; }
  void take_deliveries();

  const Roster& roster_;
  std::mutex mutex_;
  Descriptor file_;
  std::shared_ptr<Area> area_;
  std::optional<DescriptorBox> box_;
  std::shared_ptr<ExportTable> exports_;
  std::map<int, Peer> peers_;
  std::set<LinkArea*> links_in_use_;
  std::set<HandshakeChunk*> handshakes_in_use_;
};

}  // namespace unisono::impl
