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

void send_to_neighbours(Plan& plan, const Team& team, int round, Slice data) {
  for (const int neighbour : team.domains.ranks_of(team.domains.of(team.rank))) {
    if (neighbour != team.rank) plan.send(round, neighbour, data);
  }
}

bool hosts_are_equal_subtrees(const Domains& domains) {
  const int each = int(domains.ranks_of(0).size());
  bool are_equal = std::has_single_bit(unsigned(each)) && domains.size() == each * domains.count();
  for (int rank = 0; rank < domains.size(); ++rank) are_equal &= domains.of(rank) == rank / each;
  return are_equal;
}

}  // namespace

int reduce_scatter_two_level(Plan& plan, const Team& team, int round, Slice target) {
  const int host = team.domains.of(team.rank);
  plan.board_rounds.push_back(round);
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
  plan.board_rounds.push_back(round + 1);
  for (int distance = 1; distance < domains.count(); ++distance) {
    plan.send(round, domains.agent((host + distance) % domains.count(), team.rank), own);
  }
  for (int block = 0; block < team.size; ++block) {
    if (const int speaker = domains.agent(host, block); speaker != team.rank) {
      plan.receive(round + 1, speaker, output(block));
      continue;
    }
    send_to_neighbours(plan, team, round + 1, block == team.rank ? own : plan.receive(round, block, output(block)));
  }
  return round + 2;
}

// The root's neighbours share its work on the network.
int gather_two_level(Plan& plan, const Team& team, int round, Slice own) {
  plan.board_rounds.push_back(round + 1);
  for (int block = 0; block < team.size; ++block) {
    const int speaker = team.domains.agent(team.domains.of(team.root), block);
    if (team.rank == speaker) {
      const auto place = [&] { return speaker == team.root ? output(block) : plan.scratch(block, Form::elements); };
      const Slice data = block == team.rank ? own : plan.receive(round, block, place());
      if (speaker != team.root) plan.send(round + 1, team.root, data);
    } else if (team.rank == block) {
      plan.send(round, speaker, own);
    } else if (team.rank == team.root) {
      plan.receive(round + 1, speaker, output(block));
    }
  }
  return round + 2;
}

// A rank reduces one block for its host, and doubles with its counterparts on the others. With two hosts that takes the
// bytes of two_level in one trip. With more it takes more bytes, but few messages.
int all_reduce_two_level_doubling(Plan& plan, const Team& team, int round) {
  if (!team.domains.has_two_levels() || !hosts_are_equal_subtrees(team.domains))
    return all_reduce_doubling(plan, team, round);
  const int host = team.domains.of(team.rank);
  const std::vector<int>& here = team.domains.ranks_of(host);
  const int own = team.rank - here.front();
  plan.blocks = int(here.size());
  const Slice partial = collect_segment(plan, team, round, {here.front(), here.back() + 1, host}, own);
  const int last = all_reduce_doubling_from(plan, team, round + 1, plan.blocks, partial);
  send_to_neighbours(plan, team, last, output(own));
  for (int block = 0; block < plan.blocks; ++block) {
    if (block == own) continue;
    plan.send(round, here[block], operand(block));
    plan.receive(last, here[block], output(block));
  }
  plan.board_rounds = {round, last};
  return last + 1;
}

// Each block goes along a chain of its own, through one agent on each host.
int broadcast_two_level(Plan& plan, const Team& team, int round) {
  constexpr size_t kMostChains = 8;
  const Domains& domains = team.domains;
  const int hosts = domains.count();
  const int first_host = domains.of(team.root);
  const int hop = (domains.of(team.rank) + hosts - first_host) % hosts;
  plan.blocks = int(std::min(kMostChains, domains.ranks_of(first_host).size()));
  plan.hops = hosts;
  // The first host shows the data before the first hop, and each other one after its own.
  const int shown = hop == 0 ? round : round + hop + 1;
  plan.board_rounds = {shown};
  for (int block = 0; block < plan.blocks; ++block) {
    const auto agent = [&](int of_hop) {
      const std::vector<int>& ranks = domains.ranks_of((first_host + of_hop) % hosts);
      return ranks[block % ranks.size()];
    };
    if (const int source = hop == 0 ? team.root : agent(hop); source == team.rank) {
      send_to_neighbours(plan, team, shown, output(block));
    } else {
      plan.receive(shown, source, output(block));
    }
    if (agent(hop) != team.rank) continue;
    if (hop > 0) plan.receive(round + hop, agent(hop - 1), output(block));
    if (hop + 1 < hosts) plan.send(round + hop + 1, agent(hop + 1), output(block));
  }
  return round + hosts + 1;
}

// Only the hosts' lowest ranks use the network.
int barrier_two_level(Plan& plan, const Team& team, int round) {
  const Domains& domains = team.domains;
  const int hosts = domains.count();
  const int host = domains.of(team.rank);
  const int last = round + doublings(hosts) + 1;
  const auto leader = [&](int of_host) { return domains.ranks_of(of_host % hosts).front(); };
  if (team.rank != leader(host)) {
    plan.send(round, leader(host), kSignal);
    plan.receive(last, leader(host), kSignal);
    return last + 1;
  }
  for (const int neighbour : std::span(domains.ranks_of(host)).subspan(1)) plan.receive(round, neighbour, kSignal);
  for (int distance = 1; distance < hosts; distance *= 2) {
    plan.send(++round, leader(host + distance), kSignal);
    plan.receive(round, leader(host + hosts - distance), kSignal);
  }
  send_to_neighbours(plan, team, last, kSignal);
  return last + 1;
}

}  // namespace unisono::impl
