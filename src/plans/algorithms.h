// The parts from which catalog.cpp puts algorithms together. Each adds its steps to a plan from `round` on, and returns
// the next free round, which is the same on all ranks.
#pragma once

#include "plans/plan.h"
#include "plans/team.h"

namespace unisono::impl {

// These leave the reduction of block r in rank r's `target`.
int reduce_scatter_direct(Plan& plan, const Team& team, int round, Slice target);
int reduce_scatter_halving(Plan& plan, const Team& team, int round, Slice target);
int reduce_scatter_two_level(Plan& plan, const Team& team, int round, Slice target);

// The same over parts.
int reduce_scatter_parts_direct(Plan& plan, const Team& team, int round, Slice target);
int reduce_scatter_parts_halving(Plan& plan, const Team& team, int round, Slice target);
int reduce_scatter_parts_two_level(Plan& plan, const Team& team, int round, Slice target);

// These spread each rank's `own` block to the output of all others.
int all_gather_direct(Plan& plan, const Team& team, int round, Slice own);
int all_gather_doubling(Plan& plan, const Team& team, int round, Slice own);
int all_gather_two_level(Plan& plan, const Team& team, int round, Slice own);

// These bring each other rank's `own` block to the root's output.
int gather_direct(Plan& plan, const Team& team, int round, Slice own);
int gather_tree(Plan& plan, const Team& team, int round, Slice own);
int gather_two_level(Plan& plan, const Team& team, int round, Slice own);

int scatter_direct(Plan& plan, const Team& team, int round);
int scatter_tree(Plan& plan, const Team& team, int round);
int all_to_all_direct(Plan& plan, const Team& team, int round);

int all_reduce_doubling(Plan& plan, const Team& team, int round);
// Each run of `run` ranks has `total`, its result for one block. That is a power of two.
int all_reduce_doubling_from(Plan& plan, const Team& team, int round, int run, Slice total);
int all_reduce_two_level_doubling(Plan& plan, const Team& team, int round);
int all_reduce_parts_doubling(Plan& plan, const Team& team, int round);
int scan_doubling(Plan& plan, const Team& team, int round);
int exscan_doubling(Plan& plan, const Team& team, int round);
int barrier_doubling(Plan& plan, const Team& team, int round);
int barrier_two_level(Plan& plan, const Team& team, int round);

int broadcast_tree(Plan& plan, const Team& team, int round);
int broadcast_chain(Plan& plan, const Team& team, int round);
int broadcast_two_level(Plan& plan, const Team& team, int round);
int reduce_tree(Plan& plan, const Team& team, int round);
int fan_in_tree(Plan& plan, const Team& team, int round);
int fan_out_tree(Plan& plan, const Team& team, int round);

}  // namespace unisono::impl
