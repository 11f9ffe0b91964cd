// A region is halved at an edge of some shard, until no shard ends inside it. Unlike a grid of all edges, that cuts
// only where it must. The outer axes are cut first, which keeps rows whole.

#include "reshard/cells.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace unisono::impl {
namespace {

using Claims = std::vector<const Claim*>;

// The middle one of the edges that lie inside the region.
std::optional<size_t> find_cut(const Box& region, const Claims& claims, size_t axis) {
  std::vector<size_t> edges;
  for (const Claim* claim : claims) {
    if (claim->box.corner[axis] > region.corner[axis]) edges.push_back(claim->box.corner[axis]);
    if (claim->box.end(axis) < region.end(axis)) edges.push_back(claim->box.end(axis));
  }
  if (edges.empty()) return std::nullopt;
  const auto middle = edges.begin() + std::ssize(edges) / 2;
  std::ranges::nth_element(edges, middle);
  return *middle;
}

// All of `claims` overlap the region.
void cut_region(const Box& region, const Claims& claims, std::vector<Cell>& cells) {
  if (std::ranges::none_of(claims, &Claim::is_wanted)) return;
  for (size_t axis = 0; axis < region.shape.size(); ++axis) {
    const std::optional<size_t> cut = find_cut(region, claims, axis);
    if (!cut) continue;
    for (const auto& [begin, end] : {std::pair(region.corner[axis], *cut), std::pair(*cut, region.end(axis))}) {
      Box half = region;
      half.corner[axis] = begin;
      half.shape[axis] = end - begin;
      Claims inside;
      for (const Claim* claim : claims) {
        if (claim->box.corner[axis] < end && claim->box.end(axis) > begin) inside.push_back(claim);
      }
      cut_region(half, inside, cells);
    }
    return;
  }
  Cell& cell = cells.emplace_back(Cell{region, {}, {}});
  for (const Claim* claim : claims) (claim->is_wanted ? cell.takers : cell.holders).push_back(claim);
}

}  // namespace

std::vector<Cell> cut_into_cells(const std::string& name, const Tensor& tensor) {
  Claims claims;
  for (const Claim& claim : tensor.claims) {
    if (claim.box.count() != 0) claims.push_back(&claim);
  }
  std::vector<Cell> cells;
  cut_region({std::vector<size_t>(tensor.shape.size()), tensor.shape}, claims, cells);
  for (const Cell& cell : cells) {
    if (!cell.holders.empty()) continue;
    const int rank = cell.takers.front()->rank;
    if (std::ranges::all_of(tensor.claims, &Claim::is_wanted))
      fail(UNISONO_INVALID_ARGUMENT, "rank {} wants {}, but no rank has a tensor of that name", rank, quote(name));
    fail(UNISONO_INVALID_ARGUMENT, "rank {} wants {} of {}, which no rank has", rank, cell.box.describe(), quote(name));
  }
  return cells;
}

}  // namespace unisono::impl
