// Every block goes straight to where it is needed: the fewest bytes and one round, but a connection to every rank.

#include "schedule/algorithms.h"

namespace unisono::impl {

int reduce_scatter_direct(Plan& plan, const Group& group, int round, Slice target) {
  std::vector<Slice> operands(group.size, operand(group.rank));
  for (int distance = 1; distance < group.size; ++distance) {
    const int peer = group.after(distance);
    plan.send(round, peer, operand(peer));
    operands[peer] = plan.receive(round, peer, plan.scratch(group.rank, Form::operand));
  }
  plan.finish(round, operands, target, group.size);
  return round + 1;
}

int all_gather_direct(Plan& plan, const Group& group, int round, Slice own) {
  for (int distance = 1; distance < group.size; ++distance) {
    const int peer = group.after(distance);
    plan.send(round, peer, own);
    plan.receive(round, peer, output(peer));
  }
  return round + 1;
}

int gather_direct(Plan& plan, const Group& group, int round, Slice own) {
  if (group.rank != group.root) plan.send(round, group.root, own);
  for (int distance = 1; distance < group.size && group.rank == group.root; ++distance) {
    plan.receive(round, group.after(distance), output(group.after(distance)));
  }
  return round + 1;
}

int scatter_direct(Plan& plan, const Group& group, int round) {
  if (group.rank != group.root) {
    plan.receive(round, group.root, output(group.rank));
    return round + 1;
  }
  for (int distance = 1; distance < group.size; ++distance)
    plan.send(round, group.after(distance), input(group.after(distance)));
  plan.copy(round, input(group.rank), output(group.rank));
  return round + 1;
}

// In place, a block arrives while its place is still being sent, and so waits in scratch.
int all_to_all_direct(Plan& plan, const Group& group, int round) {
  for (int distance = 1; distance < group.size; ++distance) {
    const int peer = group.after(distance);
    plan.send(round, peer, input(peer));
    const Slice arrival = plan.receive(round, peer, group.in_place ? plan.scratch(peer, Form::elements) : output(peer));
    if (group.in_place) plan.copy(round, arrival, output(peer));
  }
  plan.copy(round, input(group.rank), output(group.rank));
  return round + 1;
}

}  // namespace unisono::impl
