#include "paths/gpu/plan_runner.h"
#include "cuda/nccl/collectives.h"
#include "reduce/reduce.h"

namespace unisono::impl {
namespace {

constexpr size_t kMostPlans = 256;

static_assert(kMostGpuKernelSources == kMostGpuRanks && kMostGpuLocalRanks <= kMostGpuRanks);

}  // namespace

// One piece on its way through the rounds. Copies are gathered into one launch until they depend on each other.
class PlanRunner::Piece {
 public:
  Piece(PlanRunner& runner, std::span<const Party> parties, size_t first, size_t length, const Tools& tools)
      : runner_(runner),
        parties_(parties),
        call_(parties.front().call),
        first_(first),
        length_(length),
        tools_(tools) {}

  // Returns whether it has listed any for NCCL.
  bool move(const std::vector<Move>& moves) {
    const bool has_data = info(call_.collective).in != Extent::none;
    const auto is_remote = [&](const Move& move) {
      const End& own = move.from.party >= 0 ? move.from : move.to;
      return (move.from.party < 0 || move.to.party < 0) && (!has_data || find(own.party, own.slice).items != 0);
    };
    for (const auto& [from, to] : moves) {
      if (from.party >= 0 && to.party >= 0) copy(find(from.party, from.slice), find(to.party, to.slice));
    }
    flush();
    const size_t before = runner_.transfers_.size();
    for (const Move& move : moves) {
      if (is_remote(move)) list_transfer(move, has_data);
    }
    return runner_.transfers_.size() != before;
  }

  void run(int party, const LocalStep& step) {
    const Operand target = find(party, step.target);
    if (step.kind == LocalStep::Kind::copy) return copy(find(party, step.sources.front()), target);
    if (target.items == 0) return;
    flush();
    const bool widens = partial_size(call_.type) != call_.element_size();
    KernelArguments arguments{tools_.terms};
    arguments.ranks = int(step.sources.size());
    arguments.divisor = step.ranks;
    arguments.bytes = target.items * call_.element_size();
    arguments.wide_output = widens && step.target.form == Form::partial;
    arguments.scaled = step.kind == LocalStep::Kind::scale;
    arguments.out[0] = {target.address, 0};
    if (arguments.ranks > kMostGpuRanks)
      fail(UNISONO_UNSUPPORTED, "the algorithm in UNISONO_TUNE cannot serve so many GPUs");
    std::memcpy(&arguments.factor, parties_[party].factor.data(), sizeof arguments.factor);
    for (int source = 0; source < arguments.ranks; ++source) {
      arguments.in[source].address = find(party, step.sources[source]).address;
      if (widens && step.sources[source].form == Form::partial) arguments.wide_inputs |= uint64_t{1} << source;
    }
    const unisono_op op = is_builtin(call_.op) ? call_.op : UNISONO_SUM;
    tools_.kernels->reduce(call_.type, arguments.scaled ? UNISONO_PRODUCT : op, arguments, tools_.stream);
  }

  void flush() {
    if (copies_.ranks != 0) tools_.kernels->copy(copies_, tools_.stream);
    copies_.ranks = 0;
    copies_.bytes = 0;
  }

 private:
  void list_transfer(const Move& move, bool has_data) const {
    const bool sends = move.from.party >= 0;
    const End& own = sends ? move.from : move.to;
    const Operand operand = has_data ? find(own.party, own.slice) : Operand{tools_.scratch + (sends ? 0 : 16), 1, 1};
    runner_.transfers_.push_back({operand, runner_.layout_.gpu_of[(sends ? move.to : move.from).rank], sends});
  }

  [[nodiscard]] Operand find(int party, const Slice& slice) const {
    const size_t items = parties_[party].geometry.chunk(slice, first_, length_).items;
    const size_t bytes = items * (slice.form == Form::partial ? partial_size(call_.type) : call_.element_size());
    if (slice.buffer != Buffer::scratch) return {parties_[party].address(slice, first_, length_), items, bytes};
    const size_t slot = size_t(party) * runner_.shape_.most_slots + slice.slot;
    return {tools_.scratch + slot * length_ * partial_size(call_.type), items, bytes};
  }

  void copy(const Operand& from, const Operand& to) {
    if (to.bytes == 0 || from.address == to.address) return;
    bool must_flush = copies_.ranks == kMostGpuRanks;
    for (int i = 0; i < copies_.ranks; ++i) {
      const auto overlap = [&](const DeviceBuffer& earlier, const Operand& later) {
        return earlier.address < later.address + later.bytes && later.address < earlier.address + copies_.in[i].stride;
      };
      must_flush |= overlap(copies_.out[i], from) || overlap(copies_.out[i], to) || overlap(copies_.in[i], to);
    }
    if (must_flush) flush();
    copies_.in[copies_.ranks] = {from.address, to.bytes};
    copies_.out[copies_.ranks++] = {to.address, 0};
    copies_.bytes = std::max<uint64_t>(copies_.bytes, to.bytes);
  }

  PlanRunner& runner_;
  std::span<const Party> parties_;
  const Call& call_;
  size_t first_;
  size_t length_;
  const Tools& tools_;
  KernelArguments copies_{tools_.terms};
};

// Both ends of a transfer must cut it alike, so the pieces suit the rank that needs the most scratch.
void PlanRunner::prepare(const Call& call, const PlannedAlgorithm& algorithm, const Domains& domains) {
  domains_ = &domains;
  const bool scaled = call.signature.op == kScaledSumCode;
  key_ = {&algorithm, call.root, scaled};
  if (!shapes_.contains(key_)) {
    Shape shape;
    for (int rank = 0; rank < domains.size(); ++rank) {
      const Plan plan = make_plan(algorithm, {domains, rank, call.root, true}, scaled);
      shape = {std::max(shape.blocks, plan.blocks), std::max(shape.most_slots, plan.slots)};
    }
    shapes_[key_] = shape;
  }
  shape_ = shapes_[key_];
  const size_t slots = size_t(layout_.largest) * shape_.most_slots;
  shape_.piece = slots == 0
                     ? size_t{1} << 40
                     : std::max<size_t>(1, round_down(scratch_bytes() / slots / partial_size(call.type), kVectorBytes));
}

const std::vector<PlanRunner::Round>& PlanRunner::rounds_for(std::span<const Party> parties) {
  uint64_t in_place = 0;
  for (size_t party = 0; party < parties.size(); ++party) {
    if (parties[party].call.in_place) in_place |= uint64_t{1} << party;
  }
  if (rounds_.size() == kMostPlans) rounds_.clear();
  const auto [entry, is_new] = rounds_.try_emplace({key_, in_place});
  std::vector<Round>& rounds = entry->second;
  if (!is_new) return rounds;

  const auto round = [&](int index) -> Round& {
    rounds.resize(std::max<size_t>(rounds.size(), index + 1));
    return rounds[index];
  };
  // By round, sender, receiver, and place among their transfers, which is the order that NCCL needs on both sides.
  std::map<std::tuple<int, int, int, int>, Move> moves;
  const auto next_move = [&](auto& seen, int index, int from, int to) -> Move& {
    return moves.try_emplace({index, from, to, seen[{index, from, to}]++}, Move{{-1, from}, {-1, to}}).first->second;
  };
  const auto [algorithm, root, scaled] = key_;
  for (int party = 0; party < int(parties.size()); ++party) {
    const int rank = layout_.mates[party];
    const Plan plan = make_plan(*algorithm, {*domains_, rank, root, (in_place >> party & 1) != 0}, scaled);
    for (const LocalStep& step : plan.locals) round(step.round).steps.emplace_back(party, step);
    std::map<std::tuple<int, int, int>, int> sent;
    std::map<std::tuple<int, int, int>, int> received;
    for (const auto& [index, to, slice, on_board] : plan.sends)
      next_move(sent, index, rank, to).from = {party, rank, slice};
    for (const auto& [index, from, slice, on_board] : plan.receives)
      next_move(received, index, from, rank).to = {party, rank, slice};
  }
  for (const auto& [place, move] : moves) round(std::get<0>(place)).moves.push_back(move);
  return rounds;
}

Steps PlanRunner::transfer(const Call& call, const Tools& tools) {
  tools.nccl.submit(call.placement == Placement::cuda_graph, [&](const NcclApi& api) {
    int result = 0;
    for (const auto& [operand, gpu, sends] : std::exchange(transfers_, {})) {
      result = first_failure(result, (sends ? api.send : api.receive)(operand.address, operand.bytes, NcclType::uint8,
                                                                      gpu, tools.comm, tools.stream));
    }
    return result;
  });
  co_await tools.nccl.settle(tools.comm);
}

// A last round that only hands results out joins the next piece's first call of NCCL.
Steps PlanRunner::run(std::span<const Party> parties, size_t piece, size_t first, size_t end, Tools tools) {
  const std::vector<Round>& rounds = rounds_for(parties);
  const auto avoids_scratch = [](const Move& move) {
    return move.from.slice.buffer != Buffer::scratch && move.to.slice.buffer != Buffer::scratch;
  };
  const bool can_defer =
      rounds.size() > 1 && rounds.back().steps.empty() && std::ranges::all_of(rounds.back().moves, avoids_scratch);
  transfers_.clear();
  do {
    Piece current(*this, parties, first, piece, tools);
    for (const Round& round : rounds) {
      if (current.move(round.moves) && (!can_defer || &round != &rounds.back()))
        co_await transfer(parties.front().call, tools);
      for (const auto& step : round.steps) current.run(step.first, step.second);
      current.flush();
    }
    first += piece;
    if (first < end) co_yield Progress::moved;
  } while (first < end);
  if (!transfers_.empty()) co_await transfer(parties.front().call, tools);
}

Steps run_in_one_nccl_call(const Call& call, Method method, std::array<CUdeviceptr, 2> buffers, int ranks,
                           PlanRunner::Tools tools) {
  if (call.count == 0) co_return;
  const size_t bytes = call.block_bytes();
  tools.nccl.submit(call.placement == Placement::cuda_graph, [&](const NcclApi& api) {
    if (method == Method::nccl_gathered)
      return api.all_gather(buffers[0], tools.scratch, bytes, NcclType::uint8, tools.comm, tools.stream);
    return enqueue_nccl_collective(api, call, buffers[0], buffers[1], tools.comm, tools.stream);
  });
  co_await tools.nccl.settle(tools.comm);
  if (method != Method::nccl_gathered || buffers[1] == 0) co_return;
  KernelArguments arguments{tools.terms};
  arguments.ranks = arguments.divisor = ranks;
  arguments.bytes = bytes;
  for (int rank = 0; rank < ranks; ++rank) arguments.in[rank] = {tools.scratch + rank * bytes, 0};
  arguments.out[0] = {buffers[1], 0};
  tools.kernels->reduce(call.type, call.op, arguments, tools.stream);
}

}  // namespace unisono::impl
