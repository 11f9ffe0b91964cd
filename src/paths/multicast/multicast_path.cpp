#include "paths/multicast/multicast_path.h"

#include "cpu/copies.h"
#include "engine/geometry.h"
#include "plans/catalog.h"

namespace unisono::impl {
namespace {

constexpr size_t kFirstWindowBytes = 384 * kKiB;

// On one host, where it runs only if forced, every rank stands for a host.
std::vector<int> labels_for(const Roster& roster) {
  std::vector<int> labels = roster.host_of;
  if (roster.on_one_host()) std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

// How much has arrived without a gap, with the blocks laid end to end.
size_t leading_bytes(const Delivery& delivery, const LocalForwarding::Parts& parts) {
  size_t bytes = 0;
  for (size_t block = 0; block < parts.size(); ++block) {
    bytes += delivery.whole_bytes(block);
    if (delivery.whole_bytes(block) != parts[block].size()) break;
  }
  return bytes;
}

}  // namespace

MulticastPath::MulticastPath(Path& unicast, const PathWiring& wiring)
    : unicast_(unicast),
      wiring_(wiring),
      roster_(wiring.membership.roster),
      domains_(labels_for(roster_)),
      identity_(keyed_hash({roster_.endpoints.front(), roster_.endpoints.back()}, "multicast")) {}

Steps MulticastPath::run_unicast(const Call& call, Route& taken) {
  in_unicast_ = true;
  unicast_.start(call, taken);
  for (Progress progress = unicast_.advance(); progress != Progress::done; progress = unicast_.advance())
    co_yield progress;
  in_unicast_ = false;
}

Steps MulticastPath::take_maximum(const Call& call, std::span<uint64_t> values) {
  auto* const bytes = reinterpret_cast<std::byte*>(values.data());
  Call step({Collective::all_reduce, bytes, bytes, values.size(), UNISONO_UINT64, UNISONO_MAX});
  step.signature = {.count = step.count, .collective = step.collective, .type = UNISONO_UINT64, .op = UNISONO_MAX};
  step.in_place = true;
  step.become_step_of(call);
  Route taken = route_by_plan(step.signature, wiring_.topology, wiring_.policy);
  co_await run_unicast(step, taken);
}

void MulticastPath::give_up(const std::string& why) {
  if (is_forced()) fail(UNISONO_UNSUPPORTED, "UNISONO_MULTICAST is force, but {}", why);
  if (roster_.rank == 0)
    Log(wiring_.settings.log, 0).info("{} does not use multicast, since {}", roster_.quoted_name, why);
  given_up_ = true;
  datagrams_.reset();
}

void MulticastPath::join_group() {
  const Member& self = roster_.member(roster_.rank);
  int members_here = 0;
  for (int host = 0; host < domains_.count(); ++host)
    members_here += int{roster_.member(leader_of(host)).shares_network_with(self)};
  const auto far =
      std::ranges::find_if_not(roster_.members, [&](const auto& other) { return other->shares_network_with(self); });
  const Interface interface = far == roster_.members.end()
                                  ? Interface{"lo", kLoopback, {}}
                                  : wiring_.membership.network->interface_towards(*(*far)->peer);
  try {
    datagrams_ = join_udp_group({interface, identity_, wiring_.settings.multicast_ttl, members_here > 1});
  } catch (const Error& error) {
    if (is_forced()) throw;
    Log(wiring_.settings.log, roster_.rank).info("{}", error.what());
  }
}

// The first two hosts send, so that each host has another to hear. The last tries are short enough for any IPv6 path.
Steps MulticastPath::probe(const Call& call) {
  if (wiring_.settings.encrypt) co_return give_up("it cannot be encrypted, as UNISONO_ENCRYPT demands");
  if (is_leader()) join_group();
  // The complement of the maximum of complements is the minimum.
  std::array<uint64_t, 3> limits{is_leader() && !datagrams_ ? roster_.rank + 1U : 0};
  if (datagrams_) limits = {0, ~datagrams_->longest(), ~datagrams_->backlog()};
  co_await take_maximum(call, limits);
  if (limits[0] != 0) co_return give_up(roster_.describe(int(limits[0] - 1)) + " cannot join the group");

  constexpr int kTries = 6;
  constexpr size_t kCopies = 4;
  uint64_t deaf_rank = 0;
  bool heard = !is_leader();
  for (int attempt = 0; attempt < kTries; ++attempt) {
    payload_bytes_ = std::min<size_t>(~limits[1], attempt < kTries - 2 ? SIZE_MAX : 1232) - sizeof(PacketHeader);
    const PacketHeader header{identity_, 0, uint16_t(own_host()), 1, 0};
    const std::string payload(payload_bytes_, '\0');
    if (is_leader() && own_host() < 2)
      datagrams_->send(std::vector(kCopies, Datagrams::Outgoing{bytes_of(header), payload}));
    const auto listen = [&](std::string_view datagram) {
      const std::optional<Packet> packet = parse_packet(datagram, identity_, 0);
      heard |= packet && packet->header.flow != own_host();
    };
    for (const Stopwatch stopwatch; !heard;) {
      const bool is_late = stopwatch.elapsed() > 4ms * (1 << attempt);
      datagrams_->receive(listen);
      if (is_late) break;
      co_yield Progress::stuck;
    }
    deaf_rank = heard ? 0 : roster_.rank + 1;
    co_await take_maximum(call, {&deaf_rank, 1});
    if (deaf_rank == 0) break;
  }
  if (deaf_rank != 0) co_return give_up(roster_.describe(int(deaf_rank - 1)) + " does not hear the group");
  const auto packets = [&](size_t bytes) { return uint32_t(std::max<size_t>(2, bytes / payload_bytes_)); };
  pace_ = {.window = packets(std::min<size_t>(kFirstWindowBytes, ~limits[2])), .most_window = packets(~limits[2])};
  pace_.unheard.resize(domains_.count());
}

std::vector<Delivery::Block> MulticastPath::blocks_of(const Call& call) const {
  if (call.collective == Collective::broadcast) return {{domains_.of(call.root), {call.out, call.block_bytes()}}};
  Geometry geometry;
  geometry.prepare(call, roster_.size(), 1, 1);
  std::vector<Delivery::Block> blocks;
  for (int rank = 0; rank < roster_.size(); ++rank) {
    const Geometry::Place place = geometry.of(output(rank));
    blocks.push_back({domains_.of(rank), {place.items != 0 ? call.out + place.offset : nullptr, place.items}});
  }
  return blocks;
}

// Brings the blocks that start on this host into its leader's buffer.
Steps MulticastPath::collect(const Call& call, const std::vector<Delivery::Block>& blocks) {
  const bool gathers = call.collective != Collective::broadcast;
  const std::span<std::byte> own = blocks[gathers ? roster_.rank : 0].data;
  if (gathers && call.in != own.data()) copy_plain(own.data(), call.in, own.size());
  forwarding_.emplace(wiring_.links);
  for (const int rank : std::span(domains_.ranks_of(own_host())).subspan(1)) {
    if (!gathers && rank != call.root) continue;
    if (is_leader()) forwarding_->receive(rank, {blocks[gathers ? rank : 0].data});
    if (rank == roster_.rank) forwarding_->send(leader_of(own_host()), {own});
  }
  for (bool moved = forwarding_->advance(); !forwarding_->awaited().empty(); moved = forwarding_->advance()) {
    co_yield moved ? Progress::moved : Progress::stuck;
  }
}

// Inside a host, the data goes on down a binary tree while it arrives.
Steps MulticastPath::spread(const Call& call, std::vector<Delivery::Block> blocks) {
  std::vector<int> tree = domains_.ranks_of(own_host());
  if (call.collective == Collective::broadcast && call.root != tree.front()) std::erase(tree, call.root);
  const size_t place = std::ranges::find(tree, roster_.rank) - tree.begin();
  if (place == tree.size()) co_return;
  LocalForwarding::Parts parts(blocks.size());
  std::ranges::transform(blocks, parts.begin(), &Delivery::Block::data);
  forwarding_.emplace(wiring_.links);
  if (place != 0) forwarding_->receive(tree[(place - 1) / 2], parts);
  for (size_t child = 2 * place + 1; child < std::min(tree.size(), 2 * place + 3); ++child)
    forwarding_->send(tree[child], parts);

  if (++round_ == 0) ++round_;
  const auto link_to = [this](int host) -> Link& { return wiring_.links.to(leader_of(host)); };
  if (is_leader()) {
    delivery_.emplace(
        Delivery::Setting{*datagrams_, link_to, pace_, identity_, round_, payload_bytes_, domains_.count(), own_host()},
        std::move(blocks));
  }
  for (;;) {
    const Progress progress = delivery_ ? delivery_->advance(clock_.elapsed()) : Progress::stuck;
    if (pace_.deaf && is_forced()) give_up(roster_.describe(roster_.rank) + " no longer hears the group");
    if (progress == Progress::done) delivery_.reset();
    const bool forwarded = forwarding_->advance(delivery_ ? leading_bytes(*delivery_, parts) : SIZE_MAX);
    if (!delivery_ && forwarding_->awaited().empty()) break;
    co_yield forwarded || progress != Progress::stuck ? Progress::moved : Progress::stuck;
  }
}

Steps MulticastPath::run(const Call& call, Route& taken) {
  const size_t bytes = message_bytes(call.signature, roster_.size());
  Trial& trial = trials_[{call.collective == Collective::broadcast, std::bit_width(bytes) / 2}];
  if (payload_bytes_ == 0 && !given_up_) co_await probe(call);
  if (!given_up_ && !trial.unicast_won) {
    std::array<uint64_t, 3> news{pace_.deaf ? roster_.rank + 1U : 0, trial.best[0], trial.best[1]};
    co_await take_maximum(call, news);
    if (news[0] != 0) give_up(roster_.describe(int(news[0] - 1)) + " no longer hears the group");
    // Multicast spares the network, and so wins a close race.
    if (trial.calls == 4) trial.unicast_won = news[2] < news[1] - news[1] / 5;
    if (!is_forced() && trial.calls < 5) ++trial.calls;
  }
  const bool tries_unicast = trial.calls == 3 || trial.calls == 4;
  const Stopwatch stopwatch;
  if (given_up_ || trial.unicast_won || tries_unicast) {
    taken = route(call.signature, wiring_.topology, wiring_.policy, {.multicast_serves = false});
    co_await run_unicast(call, taken);
  } else {
    wiring_.counters.add(UNISONO_MULTICAST_BYTES, payload_bytes(call, roster_.size()));
    const std::vector<Delivery::Block> blocks = blocks_of(call);
    co_await collect(call, blocks);
    co_await spread(call, blocks);
  }
  uint64_t& best = trial.best[tries_unicast ? 1 : 0];
  best = std::min(best, uint64_t(stopwatch.elapsed().count() * 1e9 * kMiB / double(bytes + 1)));
}

std::vector<int> MulticastPath::awaited() const {
  if (in_unicast_) return unicast_.awaited();
  std::vector<int> ranks = forwarding_ ? forwarding_->awaited() : std::vector<int>();
  for (const int host : delivery_ ? delivery_->awaited_hosts() : std::vector<int>()) ranks.push_back(leader_of(host));
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace unisono::impl
