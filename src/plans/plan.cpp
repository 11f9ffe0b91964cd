#include "plans/plan.h"

#include <algorithm>
#include <climits>
#include <map>

namespace unisono::impl {
namespace {

template <class PlanType, class Visit>
void for_each_slice(PlanType& plan, const Visit& visit) {
  for (auto& transfer : plan.sends) visit(transfer.round, transfer.slice);
  for (auto& transfer : plan.receives) visit(transfer.round, transfer.slice);
  for (auto& step : plan.locals) {
    for (auto& source : step.sources) visit(step.round, source);
    visit(step.round, step.target);
  }
}

}  // namespace

Slice Plan::combine(int round, std::vector<Slice> sources) {
  if (sources.size() == 1) return sources.front();
  const Slice target = scratch(sources.front().block, Form::partial);
  locals.push_back({round, LocalStep::Kind::reduce, std::move(sources), target});
  return target;
}

void Plan::finish(int round, std::vector<Slice> sources, Slice target, int ranks) {
  locals.push_back({round, LocalStep::Kind::reduce, std::move(sources), target, ranks});
}

void mark_board_transfers(Plan& plan, const Team& team) {
  for (std::vector<Transfer>* const transfers : {&plan.sends, &plan.receives}) {
    for (Transfer& transfer : *transfers) {
      transfer.on_board = std::ranges::count(plan.board_rounds, transfer.round) != 0 &&
                          transfer.slice.buffer != Buffer::none &&
                          team.domains.of(transfer.peer) == team.domains.of(team.rank);
    }
  }
}

void scale_operands(Plan& plan) {
  std::map<int, Slice> scaled;
  for_each_slice(plan, [&](int /*round*/, Slice& slice) {
    if (slice.form != Form::operand) return;
    slice.form = Form::partial;
    if (slice.buffer != Buffer::input) return;
    if (!scaled.contains(slice.block)) scaled[slice.block] = plan.scratch(slice.block, Form::partial);
    slice = scaled[slice.block];
  });
  for (Transfer& transfer : plan.sends) ++transfer.round;
  for (Transfer& transfer : plan.receives) ++transfer.round;
  for (LocalStep& step : plan.locals) ++step.round;
  for (int& round : plan.board_rounds) ++round;
  for (const auto& [block, slice] : scaled) plan.locals.push_back({0, LocalStep::Kind::scale, {operand(block)}, slice});
}

std::vector<int> slot_depths(const Plan& plan) {
  std::vector<int> first(plan.slots, INT_MAX);
  std::vector<int> depths(plan.slots, 0);
  for_each_slice(plan, [&](int round, const Slice& slice) {
    if (slice.buffer == Buffer::scratch) first[slice.slot] = std::min(first[slice.slot], round);
  });
  for_each_slice(plan, [&](int round, const Slice& slice) {
    if (slice.buffer == Buffer::scratch)
      depths[slice.slot] = std::max(depths[slice.slot], round - first[slice.slot] + 1);
  });
  return depths;
}

}  // namespace unisono::impl
