#pragma once

#include "comm/communicator.h"

namespace unisono::impl {

// An exchange among some ranks of a communicator, over its messages. So it fails, at once and by name, with whatever
// ends that. Each round goes up a tree and down again.
class ParentExchange final : public Exchange {
 public:
  // `whole` is the user's call, and has the timeout. `on_stall` runs now and then while a round is stuck.
  ParentExchange(Communicator& parent, std::span<const int> ranks, const Call& whole, Request::OnStall on_stall);

 private:
  // Most rounds fit, and so take one message each way.
  struct Head {
    uint64_t length = 0;
    std::array<char, 120> start{};
  };

  struct Text {
    Text() = default;
    explicit Text(std::string_view bytes);
    [[nodiscard]] std::string whole() const;

    Head head;
    std::string rest;
  };

  std::vector<std::string> trade(std::string_view mine) override;
  void add(Request& request, Collective direction, int member, void* data, size_t bytes) const;
  void add_send(Request& request, int member, Text& text) const;
  void receive_rests(std::span<Text> texts, int first_member) const;

  Communicator& parent_;
  std::span<const int> ranks_;
  const Call& whole_;
  Request::OnStall on_stall_;
  int tag_;
};

uint64_t digest_of(std::span<const int> ranks);

}  // namespace unisono::impl
