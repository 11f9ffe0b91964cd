#include "comm/parent_exchange.h"

namespace unisono::impl {
namespace {

constexpr int kFanOut = 16;

}  // namespace

uint64_t digest_of(std::span<const int> ranks) {
  return keyed_hash({}, {reinterpret_cast<const char*>(ranks.data()), ranks.size_bytes()}) | 1;
}

ParentExchange::Text::Text(std::string_view bytes) : head{bytes.size()} {
  rest = bytes.substr(bytes.copy(head.start.data(), head.start.size()));
}

std::string ParentExchange::Text::whole() const {
  return std::string(head.start.data(), std::min<size_t>(head.length, head.start.size())) + rest;
}

// Users' tags are not negative. Taking it from the list keeps apart subsets that are made at the same time.
ParentExchange::ParentExchange(Communicator& parent, std::span<const int> ranks, const Call& whole,
                               Request::OnStall on_stall)
    : Exchange(int(std::ranges::find(ranks, parent.rank()) - ranks.begin()), int(ranks.size())),
      parent_(parent),
      ranks_(ranks),
      whole_(whole),
      on_stall_(std::move(on_stall)),
      tag_(-1 - int(digest_of(ranks) % -(Rendezvous::kFirstTag + 2))) {}

void ParentExchange::add(Request& request, Collective direction, int member, void* data, size_t bytes) const {
  auto* const buffer = static_cast<std::byte*>(data);
  Call call(
      {.collective = direction, .in = buffer, .out = buffer, .count = bytes, .peer = ranks_[member], .tag = tag_});
  call.memory = UNISONO_MEMORY_HOST;
  call.timeout = whole_.timeout;
  call.whole = &whole_;
  parent_.defer(call, request);
}

void ParentExchange::add_send(Request& request, int member, Text& text) const {
  add(request, Collective::send, member, &text.head, sizeof text.head);
  if (!text.rest.empty()) add(request, Collective::send, member, text.rest.data(), text.rest.size());
}

void ParentExchange::receive_rests(std::span<Text> texts, int first_member) const {
  std::shared_ptr<Request> request;
  for (int member = first_member - 1; Text& text : texts) {
    ++member;
    if (text.head.length <= text.head.start.size()) continue;
    if (text.head.length > longest_round(size()))
      fail(UNISONO_SYSTEM_ERROR, "rank {} sent a malformed message", ranks_[member]);
    text.rest.resize(text.head.length - text.head.start.size());
    if (!request) request = std::make_shared<Request>();
    add(*request, Collective::receive, member, text.rest.data(), text.rest.size());
  }
  if (request) request->start_and_wait(on_stall_);
}

std::vector<std::string> ParentExchange::trade(std::string_view mine) {
  const auto run = [&](const auto& add_calls) {
    const auto request = std::make_shared<Request>();
    add_calls(*request);
    request->start_and_wait(on_stall_);
  };
  const int first_child = kFanOut * rank() + 1;
  std::vector<Text> from_children(std::clamp(size() - first_child, 0, kFanOut));
  std::string known = pack(rank(), uint64_t{mine.size()}).append(mine);
  if (!from_children.empty()) {
    run([&](Request& request) {
      for (int child = first_child; Text& text : from_children)
        add(request, Collective::receive, child++, &text.head, sizeof(Head));
    });
    receive_rests(from_children, first_child);
    for (const Text& text : from_children) known += text.whole();
  }

  Text round(known);
  if (rank() != 0) {
    // The reply's receive is posted with the send. A rank that is through first may end the parent at once, and a call
    // that had not begun by then would be refused.
    const int above = (rank() - 1) / kFanOut;
    Text up = std::exchange(round, {});
    run([&](Request& request) {
      add_send(request, above, up);
      add(request, Collective::receive, above, &round.head, sizeof(Head));
    });
    receive_rests({&round, 1}, above);
  }
  if (!from_children.empty()) {
    run([&](Request& request) {
      for (int child = 0; child < std::ssize(from_children); ++child) add_send(request, first_child + child, round);
    });
  }

  std::vector<std::string> messages(size());
  const std::string all = round.whole();
  for (Reader reader(all); !reader.rest().empty();) {
    std::string& message = messages.at(reader.take<int>());
    message = reader.take(reader.take<uint64_t>());
  }
  return messages;
}

}  // namespace unisono::impl
