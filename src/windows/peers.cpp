#include "windows/peers.h"

#include "comm/derive.h"

namespace unisono::impl {
namespace {

static_assert(size_t{kMostLocalRanks} * kMostLocalRanks * sizeof(PairState) <= size_t{SignalBoard::kGibibytes} << 30);

// Others write here to learn whether the kernel lets them.
std::byte write_probe;

// Where a limit on addresses or file sizes denies it, the host's ranks serve each other.
std::shared_ptr<const Region> create_board() {
  try {
    return std::make_shared<Region>(Region::create_sparse(SignalBoard::kGibibytes));
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

struct WindowPeers::Card {
  uintptr_t address = 0;
  uint64_t count = 0;
  uint32_t type = 0;
  uint32_t is_on_gpu = 0;
  BufferKeys keys{nullptr};
  uintptr_t probe = 0;
  Region::Handle board{};  // Only from the first rank of a host. Empty if it has none.
};

bool validate_window_buffer(const char* role, const void* data, size_t count, unisono_type type) {
  if (count == 0) return false;
  if (data == nullptr) fail(UNISONO_INVALID_ARGUMENT, "the {} is null, but has {} elements", role, count);
  if ((uintptr_t(data) & (kTypes[type].alignment - 1)) != 0)
    fail(UNISONO_INVALID_ARGUMENT, "the {} is not aligned for {}", role, kTypes[type].name);
  if (ptrdiff_t bytes = 0; __builtin_mul_overflow(count, kTypes[type].size, &bytes))
    fail(UNISONO_INVALID_ARGUMENT, "the {}'s size overflows: {} elements of {}", role, count, kTypes[type].name);
  return cuda_is_loaded() && is_gpu_memory(data);
}

WindowPeers::WindowPeers(Communicator& parent, std::byte* memory, size_t count, unisono_type type,
                         const BlockingOptions& options)
    : peers_(parent.size()) {
  const Roster& family = parent.roster();
  const CompositeCall call(parent, Collective::window, options.timeout);
  std::shared_ptr<const Region> board = family.local_rank == 0 && family.local_size() > 1 ? create_board() : nullptr;
  std::vector<Card> cards;
  for (const std::string& packed : call.all_gather([&] {
         if (!is_type(type)) fail(UNISONO_INVALID_ARGUMENT, "{} is not a type", int(type));
         const bool is_on_gpu = validate_window_buffer("window", memory, count, type);
         if (is_on_gpu || options.stream != nullptr)
           open_own_device(family, {memory, is_on_gpu ? count * kTypes[type].size : 0}, options.stream);
         return pack(Card{uintptr_t(memory), count, uint32_t(type), uint32_t{is_on_gpu}, BufferKeys(memory),
                          uintptr_t(&write_probe), board ? board->handle() : Region::Handle{}});
       })) {
    if (cards.emplace_back(Reader(packed).take<Card>()).type == cards.front().type) continue;
    fail(UNISONO_INVALID_ARGUMENT, "the window is of {} on rank 0, but of {} on rank {}",
         kTypes.at(cards.front().type).name, kTypes.at(cards.back().type).name, cards.size() - 1);
  }

  // What the stream still writes to the window must not come after the others' puts.
  if (device_) call.wait_for("its stream", device_->mark(options.stream));
  communicator_ = make_duplicate(parent, {parent.name() + "/window", options.timeout});
  kernel_.emplace(communicator_->membership(), communicator_->settings().kernel_copy);
  heaps_.emplace(communicator_->membership());
  const int first = family.local_ranks.front();
  if (!board && cards[first].board.gibibytes != 0) board = Region::import(family.member(first).pid, cards[first].board);
  board_ = SignalBoard(std::move(board), family.local_size());

  for (int rank = 0; rank < parent.size(); ++rank) find_way(rank, cards[rank], cards[rank].count * kTypes[type].size);
  if (std::ranges::any_of(peers_, &WindowPeer::is_on_gpu))
    map_gpu_memory(call, parent, {memory, count * kTypes[type].size});

  agree_on_ways(call, parent);
  assign_states();
}

void WindowPeers::open_own_device(const Roster& roster, std::span<const std::byte> on_gpu, void* stream) {
  device_ = open_device(roster, on_gpu.data(), stream);
  device_->admit_stream(stream);
  if (!on_gpu.empty()) device_->admit_buffer("window", on_gpu.data(), on_gpu.size());
}

// Two ranks use the board only if both have it.
void WindowPeers::agree_on_ways(const CompositeCall& call, const Communicator& parent) {
  struct Way {
    bool is_direct;
    bool has_board;
  };
  std::vector<Way> ways(parent.size());
  for (int rank = 0; rank < parent.size(); ++rank)
    ways[rank] = {peers_[rank].access != WindowAccess::served, bool(board_) || rank == parent.rank()};
  auto* const traded = reinterpret_cast<std::byte*>(ways.data());
  call.run({Collective::all_to_all, traded, traded, sizeof(Way)});
  for (int rank = 0; rank < parent.size(); ++rank) {
    const bool share_board = (board_ || rank == parent.rank()) && ways[rank].has_board;
    if (!share_board) peers_[rank].access = WindowAccess::served;
    peers_[rank].is_served_here = !share_board || !ways[rank].is_direct;
  }
}

void WindowPeers::find_way(int rank, const Card& card, size_t bytes) {
  WindowPeer& peer = peers_[rank];
  peer.count = card.count;
  peer.address = card.address;
  peer.local_rank = communicator_->roster().local_rank_of(rank);
  peer.is_on_gpu = card.is_on_gpu != 0;
  if (peer.local_rank < 0 || peer.is_on_gpu) return;
  if (bytes != 0) peer.mapped = heaps_->find(rank, card.keys, card.address, bytes);
  std::byte probed{};
  if (bytes == 0 || peer.mapped != nullptr) {
    peer.access = WindowAccess::mapped;
  } else if (kernel_->are_allowed() && kernel_->reaches(rank, card.keys.process) &&
             kernel_->read(rank, card.address, {&probed, 1}) && kernel_->write(rank, card.probe, {&probed, 1})) {
    peer.access = WindowAccess::kernel;
  }
}

void WindowPeers::map_gpu_memory(const CompositeCall& call, const Communicator& parent, std::span<std::byte> own) {
  std::ignore = call.all_gather([&] {
    if (!device_ && thread_has_cuda_context()) device_ = open_device(parent.roster(), nullptr, nullptr);
    return "";
  });
  const DeviceSharing sharing(call, parent, device_.get());
  std::vector<DeviceSharing::Offer> offers;
  for (const int rank : parent.roster().local_ranks) {
    if (peers_[parent.rank()].is_on_gpu && sharing.is_mate(rank)) offers.push_back({rank, 0, own.data(), own.size()});
  }
  for (const auto& [owner, address] : sharing.trade(offers)) {
    peers_[owner.first].mapped = address;
    if (address != nullptr) peers_[owner.first].access = WindowAccess::mapped;
  }
}

void WindowPeers::assign_states() {
  const Roster& roster = communicator_->roster();
  private_states_ = std::vector<PairState>(peers_.size());
  for (int rank = 0; rank < roster.size(); ++rank) {
    WindowPeer& peer = peers_[rank];
    peer.outbound = peer.inbound = &private_states_[rank];
    if (rank == roster.rank) continue;
    if (peer.access != WindowAccess::served) peer.outbound = &board_.pair(roster.local_rank, peer.local_rank);
    if (!peer.is_served_here) peer.inbound = &board_.pair(peer.local_rank, roster.local_rank);
  }
}

}  // namespace unisono::impl
