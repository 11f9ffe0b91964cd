#include "plans/verifier.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <optional>
#include <set>

#include "base/error.h"

namespace unisono::impl {
namespace {

template <class... Args>
void require(bool holds, fmt::format_string<const Args&...> fault, const Args&... args) {
  if (!holds) fail(UNISONO_INTERNAL_ERROR, fault, args...);
}

// A block of one rank's input or of one part, or its reduction over those from `first` up to `end` in the right order.
struct Symbol {
  int first;
  int end;
  int block;
  Form form = Form::elements;
  int divisor = 0;  // Set once the reduction is complete and rounded.
  bool scaled = false;

  bool operator==(const Symbol&) const = default;
};

Symbol join(std::span<const Symbol> parts) {
  if (parts.size() == 1) return parts.front();
  size_t half = 1;
  while (2 * half < parts.size()) half *= 2;
  Symbol left = join(parts.first(half));
  const Symbol right = join(parts.subspan(half));
  const int length = left.end - left.first;
  require(left.block == right.block, "blocks {} and {} are combined", left.block, right.block);
  require(left.end == right.first && (length & (length - 1)) == 0 && right.end - right.first <= length,
          "ranks {}..{} and {}..{} are combined out of order", left.first, left.end, right.first, right.end);
  left.end = right.end;
  return left;
}

class Simulation {
 public:
  Simulation(const Claim& claim, std::span<const Plan> plans)
      : claim_(claim),
        collective_(info(claim.collective)),
        plans_(plans),
        size_(int(plans.size())),
        memory_(size_),
        heard_(size_) {
    for (int rank = 0; rank < size_; ++rank) {
      require(plans[rank].blocks == plans[0].blocks, "ranks cut the message differently");
      heard_[rank].set(rank);
      require(plans[rank].informed == plans[0].informed, "ranks would give up in different rounds");
      for (const int block : input_blocks(rank)) memory_[rank][place_of(input(block))] = {rank, rank + 1, block};
      for (const Transfer& send : plans[rank].sends) rounds_[send.round].sends[{rank, send.peer}].push_back(send.slice);
      for (const Transfer& take : plans[rank].receives)
        rounds_[take.round].receives[{take.peer, rank}].push_back(take.slice);
      for (const LocalStep& step : plans[rank].locals) rounds_[step.round].locals.emplace_back(rank, &step);
    }
  }

  void run() {
    for (const auto& [number, round] : rounds_) {
      transfer(round);
      for (const auto& [rank, step] : round.locals) compute(rank, *step);
      for (int rank = 0; rank < size_ && is_over_parts(claim_.collective) && number >= plans_[0].informed; ++rank)
        require(has_heard_from_all(rank), "rank {} has not heard from all in time", rank);
    }
    for (int rank = 0; rank < size_; ++rank) check_result(rank);
  }

 private:
  using Place = std::pair<Buffer, int>;
  using Traffic = std::map<std::pair<int, int>, std::vector<Slice>>;

  struct Round {
    Traffic sends;
    Traffic receives;
    std::vector<std::pair<int, const LocalStep*>> locals;
  };

  [[nodiscard]] std::vector<int> blocks(Extent extent, Extent other, int rank) const {
    if (extent == Extent::none) return {};
    if (extent == Extent::one_block && other == Extent::block_per_rank) return {rank};
    std::vector<int> all(extent == Extent::one_block ? plans_[0].blocks : size_);
    for (int block = 0; int& entry : all) entry = block++;
    return all;
  }

  [[nodiscard]] std::vector<int> input_blocks(int rank) const {
    const bool roots_only = collective_.root == Root::has_the_input || claim_.collective == Collective::broadcast;
    const bool none = is_over_parts(claim_.collective) || (roots_only && rank != claim_.root);
    return none ? std::vector<int>() : blocks(collective_.in, collective_.out, rank);
  }

  [[nodiscard]] std::vector<int> output_blocks(int rank) const {
    const bool none = (collective_.root == Root::has_the_output && rank != claim_.root) ||
                      (claim_.collective == Collective::exscan && rank == 0);
    return none ? std::vector<int>() : blocks(collective_.out, collective_.in, rank);
  }

  // In place, blocks with one number are one piece of memory.
  [[nodiscard]] Place place_of(const Slice& slice) const {
    if (slice.buffer == Buffer::scratch) return {slice.buffer, slice.slot};
    return {claim_.in_place || claim_.collective == Collective::broadcast ? Buffer::output : slice.buffer, slice.block};
  }

  [[nodiscard]] bool has_heard_from_all(int rank) const { return int(heard_[rank].count()) == size_; }
  [[nodiscard]] int first_part(int rank) const { return claim_.cuts.empty() ? rank : claim_.cuts[rank]; }

  [[nodiscard]] Symbol read_part(int rank, const Slice& slice) const {
    require(slice.slot >= first_part(rank) && slice.slot < first_part(rank + 1), "rank {} lacks part {}", rank,
            slice.slot);
    require(!memory_[rank].contains(place_of(slice)), "rank {} reads a part that it has overwritten", rank);
    return {slice.slot, slice.slot + 1, slice.block};
  }

  [[nodiscard]] Symbol read(int rank, const Slice& slice) const {
    if (slice.buffer == Buffer::input && is_over_parts(claim_.collective)) return read_part(rank, slice);
    const auto found = memory_[rank].find(place_of(slice));
    require(found != memory_[rank].end(), "rank {} reads block {} before it has it", rank, slice.block);
    require((found->second.form == Form::partial) == (slice.form == Form::partial), "rank {} reads in the wrong width",
            rank);
    return found->second;
  }

  void write(int rank, const Slice& slice, const Symbol& symbol) {
    const std::vector<int> own = slice.buffer == Buffer::output ? output_blocks(rank) : std::vector<int>();
    require(slice.buffer == Buffer::scratch || std::count(own.begin(), own.end(), slice.block) == 1,
            "rank {} writes outside its output", rank);
    require(slice.buffer == Buffer::scratch || !is_over_parts(claim_.collective) || has_heard_from_all(rank),
            "rank {} writes its output before it has heard from all", rank);
    require((symbol.form == Form::partial) == (slice.form == Form::partial), "rank {} stores in the wrong width", rank);
    const bool fresh = memory_[rank].insert_or_assign(place_of(slice), symbol).second;
    require(fresh || slice.buffer != Buffer::scratch, "rank {} uses a slot twice", rank);
  }

  // With no buffering, a round completes only if each send has its receive in that round, in the same order.
  void transfer(const Round& round) {
    require(round.sends.size() == round.receives.size(), "deadlock: sends and receives do not pair up");
    const auto heard_before = heard_;
    std::set<std::pair<int, Place>> busy;
    std::vector<std::tuple<int, Slice, Symbol>> arrivals;
    for (const auto& [ranks, sent] : round.sends) {
      const auto [from, to] = ranks;
      const auto taken = round.receives.find(ranks);
      require(from != to && taken != round.receives.end() && taken->second.size() == sent.size(),
              "deadlock: rank {} waits for rank {}", from, to);
      heard_[to] |= heard_before[from];
      for (size_t i = 0; i < sent.size(); ++i) {
        const Slice& target = taken->second[i];
        require((sent[i].buffer == Buffer::none) == (target.buffer == Buffer::none), "a signal meets data");
        if (target.buffer == Buffer::none) continue;
        const bool pairwise = collective_.in == Extent::block_per_rank && collective_.out == Extent::block_per_rank;
        require(pairwise ? sent[i].block == to && target.block == from : sent[i].block == target.block,
                "the lengths of a transfer may differ");
        busy.emplace(from, place_of(sent[i]));
        arrivals.emplace_back(to, target, read(from, sent[i]));
      }
    }
    for (const auto& [rank, slice, symbol] : arrivals) {
      require(busy.emplace(rank, place_of(slice)).second, "rank {} receives into memory that is in use", rank);
      write(rank, slice, symbol);
    }
  }

  void fold(int rank, const LocalStep& step) {
    std::vector<Symbol> parts;
    for (Slice part = step.sources.front(); std::ssize(parts) < step.ranks; ++part.slot)
      parts.push_back(read(rank, part));
    Symbol result = join(parts);
    result.form = Form::partial;
    require(result.block == step.target.block, "the lengths of a local step may differ");
    write(rank, step.target, result);
  }

  void compute(int rank, const LocalStep& step) {
    if (step.kind == LocalStep::Kind::fold) return fold(rank, step);
    std::vector<Symbol> parts;
    for (const Slice& source : step.sources) {
      require(source.block == step.target.block, "the lengths of a local step may differ");
      parts.push_back(read(rank, source));
      if (step.kind == LocalStep::Kind::copy) continue;
      require(parts.back().divisor == 0, "a result is rounded twice");
      require(parts.back().scaled == (claim_.scaled && step.kind == LocalStep::Kind::reduce),
              "an operand is not scaled exactly once");
    }
    Symbol result = join(parts);
    if (step.kind != LocalStep::Kind::copy) result.form = step.target.form;
    if (step.kind == LocalStep::Kind::scale) result.scaled = true;
    if (step.kind == LocalStep::Kind::reduce && result.form != Form::partial) result.divisor = step.ranks;
    require(result.form != Form::partial || step.ranks == 1, "a partial result is divided");
    write(rank, step.target, result);
  }

  [[nodiscard]] Symbol expected(int rank, int block) const {
    const int about = collective_.in == Extent::block_per_rank ? rank : block;
    if (!collective_.reduces) {
      const int from = collective_.out == Extent::block_per_rank ? block : claim_.root;
      return {from, from + 1, about};
    }
    int ranks = claim_.collective == Collective::scan ? rank + 1 : first_part(size_);
    if (claim_.collective == Collective::exscan) ranks = rank;
    return {0, ranks, about, Form::elements, ranks, claim_.scaled};
  }

  void check_result(int rank) const {
    for (const int block : output_blocks(rank))
      require(read(rank, output(block)) == expected(rank, block), "rank {} has a wrong block {}", rank, block);
    if (claim_.collective == Collective::fan_out) {
      require(heard_[rank][claim_.root], "rank {} has not heard from the root", rank);
    } else if (claim_.collective != Collective::fan_in || rank == claim_.root) {
      require(has_heard_from_all(rank), "rank {} has not heard from all", rank);
    }
  }

  Claim claim_;
  const CollectiveInfo& collective_;
  std::span<const Plan> plans_;
  int size_;
  std::vector<std::map<Place, Symbol>> memory_;
  std::vector<std::bitset<64>> heard_;
  std::map<int, Round> rounds_;
};

}  // namespace

std::string find_fault_on_boards(const Domains& hosts, std::span<const Plan> plans) {
  for (int rank = 0; rank < hosts.size(); ++rank) {
    const std::vector<int>& rounds = plans[rank].board_rounds;
    if (rounds != plans[hosts.ranks_of(hosts.of(rank)).front()].board_rounds || !std::ranges::is_sorted(rounds) ||
        rounds.empty() != plans[0].board_rounds.empty())
      return fmt::format("rank {} is out of step", rank);
    std::map<int, std::tuple<int, Buffer, int>> shown;
    for (const auto& [round, peer, slice, on_board] : plans[rank].sends) {
      const std::tuple source{round, slice.buffer, slice.slot};
      if (on_board && shown.try_emplace(slice.block, source).first->second != source)
        return fmt::format("rank {} shows block {} twice", rank, slice.block);
    }
  }
  return {};
}

std::string find_fault(const Claim& claim, std::span<const Plan> plans) {
  try {
    Simulation(claim, plans).run();
    return {};
  } catch (const Error& fault) {
    return fault.what();
  }
}

}  // namespace unisono::impl
