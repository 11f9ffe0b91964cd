#include "comm/derive.h"

#include "control/id.h"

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

// Users' tags are not negative. Taking it from the list keeps apart subsets that are made at the same time.
int tag_for(std::span<const int> ranks) {
  return -1 - int(keyed_hash({}, {reinterpret_cast<const char*>(ranks.data()), ranks.size_bytes()}) %
                  -(Conversation::kFirstTag + 1));
}

}  // namespace

unisono_reach reach_for(const Roster& roster, std::span<const int> ranks) {
  const auto is_near = [&](int rank) { return roster.members[rank].shares_network_with(roster.members[roster.rank]); };
  return std::all_of(ranks.begin(), ranks.end(), is_near) ? UNISONO_THIS_HOST : UNISONO_ANY_HOST;
}

std::unique_ptr<Communicator> make_subset(Communicator& parent, std::span<const int> ranks,
                                          const Offspring& offspring) {
  parent.check();
  validate_ranks(ranks, parent.size());
  const auto own = std::find(ranks.begin(), ranks.end(), parent.rank());
  if (own == ranks.end()) return nullptr;
  const Settings settings = parent.settings_for_offspring(offspring.timeout);

  unisono_id id{};
  const auto request = std::make_shared<Request>();
  const auto pass_id = [&](Collective direction, int peer) {
    auto* const bytes = reinterpret_cast<std::byte*>(&id);
    Call call(
        {.collective = direction, .in = bytes, .out = bytes, .count = sizeof id, .root = peer, .tag = tag_for(ranks)});
    call.timeout = settings.timeout;
    parent.defer(call, *request);
  };
  if (own == ranks.begin()) {
    id = create_id(reach_for(parent.roster(), ranks), settings);
    for (const int member : ranks.subspan(1)) pass_id(Collective::send, member);
  } else {
    pass_id(Collective::receive, ranks.front());
  }
  request->start_and_wait();
  return Communicator::create(*meet_by_id(id, int(own - ranks.begin()), int(ranks.size()), settings), settings,
                              offspring.name);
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
  Call call({.collective = Collective::all_gather,
             .in = reinterpret_cast<const std::byte*>(&own),
             .out = reinterpret_cast<std::byte*>(wishes.data()),
             .count = 2,
             .type = UNISONO_INT32});
  call.timeout = offspring.timeout;
  parent.run(call);
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size() && color != UNISONO_NO_COLOR; ++rank) {
    if (wishes[rank].color == color) ranks.push_back(rank);
  }
  std::stable_sort(ranks.begin(), ranks.end(), [&](int a, int b) { return wishes[a].key < wishes[b].key; });
  return make_subset(parent, ranks, offspring);
}

}  // namespace unisono::impl
