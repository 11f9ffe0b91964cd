#pragma once

#include "engine/supplied_link.h"
#include "membership/membership.h"
#include "transport/ring_link.h"

namespace unisono::impl {

// One lane's links to all ranks, opened on first use: shared memory inside the host, and the network beyond it.
class Links {
 public:
  Links(const Membership& membership, Rings rings, Lane lane) : membership_(membership), rings_(rings), lane_(lane) {}

  Link& to(int peer) { return size_t(peer) < links_.size() && links_[peer] ? *links_[peer] : open(peer); }

  [[nodiscard]] std::optional<Error> problem(int peer) const {
    return size_t(peer) < links_.size() && links_[peer] ? links_[peer]->problem() : std::nullopt;
  }

  void arm() const {
    for (Link* link : over_the_network_) link->arm();
  }
  void cancel() const noexcept {
    for (const std::unique_ptr<Link>& link : links_) {
      if (link) link->cancel();
    }
  }
  [[nodiscard]] bool delivered() const {
    // All are asked, since asking also confirms to each peer what it has sent.
    return std::ranges::count_if(over_the_network_, &Link::delivered) == std::ssize(over_the_network_);
  }

 private:
  Link& open(int peer) {
    const Roster& roster = membership_.roster;
    links_.resize(roster.size());
    if (const int local_rank = roster.local_rank_of(peer); local_rank >= 0)
      return *(links_[peer] = rings_.open(local_rank, lane_));
    if (membership_.supplied) return *(links_[peer] = open_supplied_link(membership_.supplied->transport(), peer));
    const Connection::LinkEnds ends{roster.endpoints[roster.rank], roster.endpoints[peer], roster.rank, peer,
                                    Doorbell{&membership_.doorbells, roster.local_rank, lane_}};
    links_[peer] = membership_.network->open_link(roster.member(peer).peer, membership_.transport, ends);
    return *over_the_network_.emplace_back(links_[peer].get());
  }

  const Membership& membership_;
  Rings rings_;
  Lane lane_;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<Link*> over_the_network_;
};

}  // namespace unisono::impl
