#pragma once

#include <memory>

#include "base/subtrees.h"
#include "reduce/combiner.h"

namespace unisono::impl {

// Takes a run of parts one at a time, and joins two subtrees as soon as both are complete, like a binary counter.
class Accumulator {
 public:
  struct Node {
    Subtree subtree;
    std::unique_ptr<std::byte[]> data;  // NOLINT(modernize-avoid-c-arrays): a vector would fill it.

    [[nodiscard]] bool is_partial() const { return subtree.length() > 1; }
  };

  // `call` gives the type, the operator and the length of a part.
  explicit Accumulator(const Call& call);
  Accumulator(const Accumulator&) = delete;
  Accumulator& operator=(const Accumulator&) = delete;

  void reset(size_t first);
  // Nothing has changed if there is no memory for another node.
  void add(const std::byte* part);

  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] Subtree run() const { return run_; }
  [[nodiscard]] std::span<const Node> nodes() const { return nodes_; }

 private:
  CustomOp custom_;
  Call call_;
  Combiner combiner_;
  Subtree run_{};
  std::vector<Node> nodes_;
  std::vector<Node> unused_;
};

}  // namespace unisono::impl
