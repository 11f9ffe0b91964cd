#include "comm/derive.h"

#include "comm/parent_exchange.h"
#include "comm/subset_watch.h"

namespace unisono::impl {
namespace {

void validate_ranks(std::span<const int> ranks, int size) {
  std::vector<bool> listed(size);
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size)
      fail(UNISONO_INVALID_ARGUMENT, "the list has rank {}, but the ranks are 0 to {}", rank, size - 1);
    if (listed[rank]) fail(UNISONO_INVALID_ARGUMENT, "the list has rank {} twice", rank);
    listed[rank] = true;
  }
}

std::unique_ptr<Communicator> make(Communicator& parent, std::span<const int> ranks, const Call& whole,
                                   const Offspring& offspring, Request::OnStall on_stall = {}) {
  ParentExchange exchange(parent, ranks, whole, std::move(on_stall));
  return Communicator::create_from(parent, ranks, exchange, parent.settings_for_offspring(offspring.timeout),
                                   offspring.name);
}

}  // namespace

Call users_call(Collective collective, const Offspring& offspring) {
  Call call({.collective = collective});
  call.signature.collective = collective;
  call.timeout = offspring.timeout;
  return call;
}

void run_step(Communicator& parent, const Call& whole, const Arguments& arguments) {
  Call step(arguments);
  step.memory = UNISONO_MEMORY_HOST;
  step.timeout = whole.timeout;
  step.whole = &whole;
  parent.run(step);
}

std::unique_ptr<Communicator> make_subset(Communicator& parent, std::span<const int> ranks,
                                          const Offspring& offspring) {
  parent.check();
  validate_ranks(ranks, parent.size());
  if (std::ranges::find(ranks, parent.rank()) == ranks.end()) return nullptr;
  SubsetWatch watch(parent, ranks);
  return make(parent, ranks, users_call(Collective::subset, offspring), offspring,
              [&](Seconds stalled) { watch.look(stalled); });
}

std::unique_ptr<Communicator> make_split(Communicator& parent, int color, int key, const Offspring& offspring) {
  if (color < 0 && color != UNISONO_NO_COLOR)
    fail(UNISONO_INVALID_ARGUMENT, "the color is {}, but must be 0 or more, or UNISONO_NO_COLOR", color);
  struct Wish {
    int32_t color;
    int32_t key;
  };
  const Wish own{color, key};
  std::vector<Wish> wishes(parent.size());
  const Call whole = users_call(Collective::split, offspring);
  run_step(parent, whole,
           {.collective = Collective::all_gather,
            .in = reinterpret_cast<const std::byte*>(&own),
            .out = reinterpret_cast<std::byte*>(wishes.data()),
            .count = 2,
            .type = UNISONO_INT32});
  if (color == UNISONO_NO_COLOR) return nullptr;
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (wishes[rank].color == color) ranks.push_back(rank);
  }
  std::stable_sort(ranks.begin(), ranks.end(), [&](int a, int b) { return wishes[a].key < wishes[b].key; });
  return make(parent, ranks, whole, offspring);
}

std::unique_ptr<Communicator> make_duplicate(Communicator& parent, const Offspring& offspring) {
  const Call whole = users_call(Collective::duplicate, offspring);
  run_step(parent, whole, {.collective = Collective::barrier});
  std::vector<int> ranks(parent.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return make(parent, ranks, whole, offspring);
}

}  // namespace unisono::impl
