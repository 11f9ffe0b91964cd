// Shared memory inside a host, and the network between hosts. On each host one rank, the agent, speaks for a block, and
// the blocks are shared out so that all ranks work.

#include "schedule/algorithms.h"

namespace unisono::impl {
namespace {

int agent(const Topology& topology, int host, int block) {
  const std::vector<int>& ranks = topology.ranks_of(host);
  return topology.host_of(block) == host ? block : ranks[block % ranks.size()];
}

// A largest subtree of the reduction order that lies on one host. Only such runs may be combined ahead of the rest, so
// a host whose ranks are not one subtree sends several partial results.
struct Segment {
  int first;
  int end;
  int host;
};

void find_segments(const Topology& topology, int first, int end, std::vector<Segment>& segments) {
  int rank = first;
  while (rank < end && topology.host_of(rank) == topology.host_of(first)) ++rank;
  if (rank == end) return segments.push_back({first, end, topology.host_of(first)});
  find_segments(topology, first, split_point(first, end), segments);
  find_segments(topology, split_point(first, end), end, segments);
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

Slice collect_segment(Plan& plan, const Group& group, int round, const Segment& segment, int block) {
  std::vector<Slice> operands;
  for (int rank = segment.first; rank < segment.end; ++rank) {
    operands.push_back(rank == group.rank ? operand(block)
                                          : plan.receive(round, rank, plan.scratch(block, Form::operand)));
  }
  return plan.combine(round, std::move(operands));
}

}  // namespace

int reduce_scatter_two_level(Plan& plan, const Group& group, int round, Slice target) {
  const int host = group.topology.host_of(group.rank);
  std::vector<Segment> segments;
  find_segments(group.topology, 0, group.size, segments);
  std::vector<Slice> results(group.size);
  std::vector<int> ends(group.size);
  std::vector<Segment> own_segments;
  for (const Segment& segment : segments) {
    ends[segment.first] = segment.end;
    if (segment.host == host) {
      own_segments.push_back(segment);
    } else {
      const Slice arrival = plan.scratch(group.rank, segment.end - segment.first == 1 ? Form::operand : Form::partial);
      results[segment.first] = plan.receive(round + 1, agent(group.topology, segment.host, group.rank), arrival);
    }
  }
  for (int block = 0; block < group.size; ++block) {
    if (const int speaker = agent(group.topology, host, block); speaker != group.rank) {
      plan.send(round, speaker, operand(block));
      continue;
    }
    for (const Segment& segment : own_segments) {
      const Slice result = collect_segment(plan, group, round, segment, block);
      if (block == group.rank) {
        results[segment.first] = result;
      } else {
        plan.send(round + 1, block, result);
      }
    }
  }
  plan.finish(round + 1, join_segments(plan, round + 1, results, ends, 0, group.size), target, group.size);
  return round + 2;
}

// A block crosses the network once for each host.
int all_gather_two_level(Plan& plan, const Group& group, int round, Slice own) {
  const Topology& topology = group.topology;
  const int host = topology.host_of(group.rank);
  for (int distance = 1; distance < topology.host_count(); ++distance) {
    plan.send(round, agent(topology, (host + distance) % topology.host_count(), group.rank), own);
  }
  for (int block = 0; block < group.size; ++block) {
    if (const int speaker = agent(topology, host, block); speaker != group.rank) {
      plan.receive(round + 1, speaker, output(block));
      continue;
    }
    const Slice data = block == group.rank ? own : plan.receive(round, block, output(block));
    for (const int neighbour : topology.ranks_of(host)) {
      if (neighbour != group.rank) plan.send(round + 1, neighbour, data);
    }
  }
  return round + 2;
}

}  // namespace unisono::impl
