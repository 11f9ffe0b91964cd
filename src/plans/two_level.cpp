// Shared memory inside a host, and the network between hosts. On each host one rank, the agent, speaks for a block, and
// the blocks are shared out so that all ranks work.

#include "plans/algorithms.h"

namespace unisono::impl {
namespace {

// A largest subtree of the reduction order that lies on one host. Only such runs may be combined ahead of the rest, so
// a host whose ranks are not one subtree sends several partial results.
struct Segment {
  int first;
  int end;
  int host;
};

void find_segments(const Domains& domains, int first, int end, std::vector<Segment>& segments) {
  int rank = first;
  while (rank < end && domains.of(rank) == domains.of(first)) ++rank;
  if (rank == end) return segments.push_back({first, end, domains.of(first)});
  find_segments(domains, first, split_point(first, end), segments);
  find_segments(domains, split_point(first, end), end, segments);
}

// What the reduction of the ranks from `first` up to `end` combines last. `results` is indexed by each segment's first
// rank.
std::vector<Slice> join_segments(Plan& plan, int round, const std::vector<Slice>& results, const std::vector<int>& ends,
                                 int first, int end) {
  if (ends[first] == end) return {results[first]};
  const int middle = split_point(first, end);
  const Slice left = plan.combine(round, join_segments(plan, round, results, ends, first, middle));
  return {left, plan.combine(round, join_segments(plan, round, results, ends, middle, end))};
}

Slice collect_segment(Plan& plan, const Team& team, int round, const Segment& segment, int block) {
  std::vector<Slice> operands;
  for (int rank = segment.first; rank < segment.end; ++rank) {
    operands.push_back(rank == team.rank ? operand(block)
                                         : plan.receive(round, rank, plan.scratch(block, Form::operand)));
  }
  return plan.combine(round, std::move(operands));
}

}  // namespace

int reduce_scatter_two_level(Plan& plan, const Team& team, int round, Slice target) {
  const int host = team.domains.of(team.rank);
  std::vector<Segment> segments;
  find_segments(team.domains, 0, team.size, segments);
  std::vector<Slice> results(team.size);
  std::vector<int> ends(team.size);
  std::vector<Segment> own_segments;
  for (const Segment& segment : segments) {
    ends[segment.first] = segment.end;
    if (segment.host == host) {
      own_segments.push_back(segment);
    } else {
      const Slice arrival = plan.scratch(team.rank, segment.end - segment.first == 1 ? Form::operand : Form::partial);
      results[segment.first] = plan.receive(round + 1, team.domains.agent(segment.host, team.rank), arrival);
    }
  }
  for (int block = 0; block < team.size; ++block) {
    if (const int speaker = team.domains.agent(host, block); speaker != team.rank) {
      plan.send(round, speaker, operand(block));
      continue;
    }
    for (const Segment& segment : own_segments) {
      const Slice result = collect_segment(plan, team, round, segment, block);
      if (block == team.rank) {
        results[segment.first] = result;
      } else {
        plan.send(round + 1, block, result);
      }
    }
  }
  plan.finish(round + 1, join_segments(plan, round + 1, results, ends, 0, team.size), target, team.size);
  return round + 2;
}

// A block crosses the network once for each host.
int all_gather_two_level(Plan& plan, const Team& team, int round, Slice own) {
  const Domains& domains = team.domains;
  const int host = domains.of(team.rank);
  for (int distance = 1; distance < domains.count(); ++distance) {
    plan.send(round, domains.agent((host + distance) % domains.count(), team.rank), own);
  }
  for (int block = 0; block < team.size; ++block) {
    if (const int speaker = domains.agent(host, block); speaker != team.rank) {
      plan.receive(round + 1, speaker, output(block));
      continue;
    }
    const Slice data = block == team.rank ? own : plan.receive(round, block, output(block));
    for (const int neighbour : domains.ranks_of(host)) {
      if (neighbour != team.rank) plan.send(round + 1, neighbour, data);
    }
  }
  return round + 2;
}

}  // namespace unisono::impl
