// Reductions over parts. They take the same ways as those over ranks, but a run of ranks holds a row of subtrees where
// it held one partial result. Where each rank's parts are one subtree of the same height, they send just as much.

#include "base/subtrees.h"
#include "plans/algorithms.h"
#include "plans/runs.h"

namespace unisono::impl {
namespace {

// The subtrees of one block that a rank has at hand.
struct Forest {
  std::vector<Subtree> subtrees;
  std::vector<Slice> slices;

  void add(Subtree subtree, Slice slice) {
    subtrees.push_back(subtree);
    slices.push_back(slice);
  }
  void add(const Forest& right) {
    for (size_t index = 0; index < right.slices.size(); ++index) add(right.subtrees[index], right.slices[index]);
  }
};

// Adds the steps for one block to a plan.
class Forester {
 public:
  Forester(Plan& plan, const Team& team, int block) : plan_(plan), team_(team), block_(block) {}

  Forest fold_own(int round) {
    Forest forest;
    for (const Subtree& subtree : subtrees_of({team_.rank, 1})) {
      const Slice first_part{Buffer::input, Form::operand, block_, subtree.first};
      forest.add(subtree, subtree.length() == 1 ? first_part : plan_.scratch(block_, Form::partial));
      if (subtree.length() > 1)
        plan_.locals.push_back({round, LocalStep::Kind::fold, {first_part}, forest.slices.back(), subtree.length()});
    }
    return forest;
  }

  // Ranks without parts must still be heard from.
  void send(int round, int peer, const Forest& forest) {
    for (const Slice& slice : forest.slices) plan_.send(round, peer, slice);
    if (forest.slices.empty()) plan_.send(round, peer, kSignal);
  }

  // What `run` has come to, which `holder` holds. That may be this rank, and then it is `own`.
  Forest fetch(int round, int holder, Run run, const Forest& own) {
    if (holder == team_.rank) return own;
    Forest forest;
    for (const Subtree& subtree : subtrees_of(run)) {
      const Slice room = plan_.scratch(block_, subtree.length() == 1 ? Form::operand : Form::partial);
      forest.add(subtree, plan_.receive(round, holder, room));
    }
    if (forest.slices.empty()) plan_.receive(round, holder, kSignal);
    return forest;
  }

  // Joins all that can be joined of the parts of `run`.
  Forest join(int round, Run run, const Forest& pieces) {
    Forest forest;
    size_t next = 0;
    for (const Subtree& subtree : subtrees_of(run)) {
      Forest within;
      for (; next < pieces.slices.size() && pieces.subtrees[next].end <= subtree.end; ++next)
        within.add(pieces.subtrees[next], pieces.slices[next]);
      forest.add(subtree, plan_.combine(round, last_sources(round, within)));
    }
    return forest;
  }

  // Returns the next free round.
  int finish(int round, const Forest& pieces, Slice target) {
    plan_.finish(round, last_sources(round, pieces), target, total());
    plan_.informed = round;
    return round + 1;
  }

 private:
  [[nodiscard]] int total() const { return team_.first_part(team_.size); }
  [[nodiscard]] std::vector<Subtree> subtrees_of(Run run) const {
    return subtrees_within(team_.first_part(run.first), team_.first_part(run.first + run.length), total());
  }

  // Takes all steps of a join but the last, and returns that one's sources.
  std::vector<Slice> last_sources(int round, const Forest& pieces) {
    std::vector<Slice> operands = pieces.slices;
    std::vector<Slice> sources;
    for (const std::vector<int>& step : join_order(pieces.subtrees)) {
      if (!sources.empty()) operands.push_back(plan_.combine(round, std::exchange(sources, {})));
      for (const int number : step) sources.push_back(operands[number]);
    }
    return sources;
  }

  Plan& plan_;
  const Team& team_;
  int block_;
};

// Each run of neighbouring ranks on one host.
std::vector<Run> runs_on_hosts(const Domains& domains) {
  std::vector<Run> runs;
  for (int rank = 0; rank < domains.size(); ++rank) {
    if (rank == 0 || domains.of(rank) != domains.of(rank - 1)) runs.push_back({rank, 0});
    ++runs.back().length;
  }
  return runs;
}

Forest collect(Forester& forester, int round, Run run, const Forest& own) {
  Forest pieces;
  for (int rank = run.first; run.has(rank); ++rank) pieces.add(forester.fetch(round, rank, {rank, 1}, own));
  return pieces;
}

// A round's local steps follow its transfers, so folds take a round of their own. One part on each rank needs none.
int after_folds(const Team& team, int round) { return team.cuts.empty() ? round : round + 1; }

}  // namespace

int reduce_scatter_parts_direct(Plan& plan, const Team& team, int round, Slice target) {
  const int trade = after_folds(team, round);
  for (int distance = 1; distance < team.size; ++distance) {
    Forester forester(plan, team, team.after(distance));
    forester.send(trade, team.after(distance), forester.fold_own(round));
  }
  Forester forester(plan, team, team.rank);
  return forester.finish(trade, collect(forester, trade, {0, team.size}, forester.fold_own(round)), target);
}

int all_reduce_parts_doubling(Plan& plan, const Team& team, int round) {
  Forester forester(plan, team, 0);
  Forest held = forester.fold_own(round);
  for (int level = 0; level < doublings(team.size); ++level) {
    const int trade = after_folds(team, round) + level;
    const Merge merge(team, level);
    if (merge.right.length == 0) continue;
    const Run& mine = merge.left.has(team.rank) ? merge.left : merge.right;
    const Run& other = merge.left.has(team.rank) ? merge.right : merge.left;
    for (int index = team.rank - mine.first; index < other.length; index += mine.length)
      forester.send(trade, other.first + index, held);
    const auto bring = [&](const Run& run) {
      return forester.fetch(trade, run.has(team.rank) ? team.rank : run.first + (team.rank - mine.first) % run.length,
                            run, held);
    };
    Forest pieces = bring(merge.left);
    pieces.add(bring(merge.right));
    if (merge.last) return forester.finish(trade, pieces, output(0));
    held = forester.join(trade, merge.whole, pieces);
  }
  return forester.finish(round, held, output(0));
}

int reduce_scatter_parts_halving(Plan& plan, const Team& team, int round, Slice target) {
  if (team.size == 1) return reduce_scatter_parts_direct(plan, team, round, target);
  const int first_trade = after_folds(team, round);
  for (int block = 0; block < team.size; ++block) {
    Forester forester(plan, team, block);
    Forest held = forester.fold_own(round);
    for (int level = 0; level < doublings(team.size); ++level) {
      const int trade = first_trade + level;
      const Merge merge(team, level);
      if (merge.right.length == 0) continue;
      if (const int keeper = merge.whole.member(block); keeper != team.rank) {
        const Run& mine = merge.left.has(team.rank) ? merge.left : merge.right;
        if (mine.member(block) == team.rank) forester.send(trade, keeper, held);
        continue;
      }
      Forest pieces = forester.fetch(trade, merge.left.member(block), merge.left, held);
      pieces.add(forester.fetch(trade, merge.right.member(block), merge.right, held));
      if (merge.last) {
        forester.finish(trade, pieces, target);
      } else {
        held = forester.join(trade, merge.whole, pieces);
      }
    }
  }
  return first_trade + doublings(team.size);
}

int reduce_scatter_parts_two_level(Plan& plan, const Team& team, int round, Slice target) {
  const Domains& domains = team.domains;
  const int host = domains.of(team.rank);
  const int within_hosts = after_folds(team, round);
  const std::vector<Run> runs = runs_on_hosts(domains);
  std::vector<size_t> own_runs;
  for (size_t index = 0; index < runs.size(); ++index) {
    if (domains.of(runs[index].first) == host) own_runs.push_back(index);
  }
  std::vector<Forest> joined(runs.size());  // Of this rank's block.
  for (int block = 0; block < team.size; ++block) {
    Forester forester(plan, team, block);
    const Forest own = forester.fold_own(round);
    if (const int speaker = domains.agent(host, block); speaker != team.rank) {
      forester.send(within_hosts, speaker, own);
      continue;
    }
    for (const size_t index : own_runs) {
      Forest forest = forester.join(within_hosts, runs[index], collect(forester, within_hosts, runs[index], own));
      if (block != team.rank) forester.send(within_hosts + 1, block, forest);
      if (block == team.rank) joined[index] = std::move(forest);
    }
  }
  Forester forester(plan, team, team.rank);
  Forest pieces;
  for (size_t index = 0; index < runs.size(); ++index) {
    const int speaker = domains.agent(domains.of(runs[index].first), team.rank);
    pieces.add(forester.fetch(within_hosts + 1, speaker, runs[index], joined[index]));
  }
  return forester.finish(within_hosts + 1, pieces, target);
}

}  // namespace unisono::impl
