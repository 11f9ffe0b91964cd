// Every block goes straight to where it is needed: the fewest bytes and one round, but a connection to every rank.

#include "plans/algorithms.h"

namespace unisono::impl {

int reduce_scatter_direct(Plan& plan, const Team& team, int round, Slice target) {
  std::vector<Slice> operands(team.size, operand(team.rank));
  for (int distance = 1; distance < team.size; ++distance) {
    const int peer = team.after(distance);
    plan.send(round, peer, operand(peer));
    operands[peer] = plan.receive(round, peer, plan.scratch(team.rank, Form::operand));
  }
  plan.finish(round, operands, target, team.size);
  return round + 1;
}

int all_gather_direct(Plan& plan, const Team& team, int round, Slice own) {
  for (int distance = 1; distance < team.size; ++distance) {
    const int peer = team.after(distance);
    plan.send(round, peer, own);
    plan.receive(round, peer, output(peer));
  }
  return round + 1;
}

int gather_direct(Plan& plan, const Team& team, int round, Slice own) {
  if (team.rank != team.root) plan.send(round, team.root, own);
  for (int distance = 1; distance < team.size && team.rank == team.root; ++distance) {
    plan.receive(round, team.after(distance), output(team.after(distance)));
  }
  return round + 1;
}

int scatter_direct(Plan& plan, const Team& team, int round) {
  if (team.rank != team.root) {
    plan.receive(round, team.root, output(team.rank));
    return round + 1;
  }
  for (int distance = 1; distance < team.size; ++distance)
    plan.send(round, team.after(distance), input(team.after(distance)));
  plan.copy(round, input(team.rank), output(team.rank));
  return round + 1;
}

// In place, a block arrives while its place is still being sent, and so waits in scratch.
int all_to_all_direct(Plan& plan, const Team& team, int round) {
  for (int distance = 1; distance < team.size; ++distance) {
    const int peer = team.after(distance);
    plan.send(round, peer, input(peer));
    const Slice arrival = plan.receive(round, peer, team.in_place ? plan.scratch(peer, Form::elements) : output(peer));
    if (team.in_place) plan.copy(round, arrival, output(peer));
  }
  plan.copy(round, input(team.rank), output(team.rank));
  return round + 1;
}

}  // namespace unisono::impl
