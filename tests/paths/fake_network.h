// Hosts in one thread, with a clock of their own, joined by a network that misbehaves as its seed says.
#pragma once

#include <map>
#include <random>

#include "paths/multicast/delivery.h"

namespace unisono::impl {

struct Weather {
  double loss = 0;
  double duplication = 0;
  Seconds jitter{};             // Which also reorders.
  Seconds outage_from = 1000s;  // From then on, no datagram arrives.
  int outage_host = -1;         // The only host that the outage hits, if not negative.
  Seconds stall_until{};        // Earlier datagrams are held until then, while the links go on.
};

class FakeNetwork {
 public:
  static constexpr size_t kPayloadBytes = 8;

  FakeNetwork(int hosts, Weather weather, unsigned seed) : random(seed), weather_(weather) {
    for (int host = 0; host < hosts; ++host) ports_.emplace_back(*this);
  }

  Datagrams& port(int host) { return ports_[host]; }
  Link& link(int from, int to) { return links_.try_emplace({from, to}, *this, from, to).first->second; }
  void inject(int host, std::string datagram) { ports_[host].arriving.emplace(now, std::move(datagram)); }
  [[nodiscard]] bool links_are_empty() const {
    return std::ranges::all_of(pipes_, [](const auto& pipe) { return pipe.second.empty(); });
  }

  Seconds now{};
  std::minstd_rand random;
  size_t datagrams_sent = 0;
  std::map<int, size_t> link_bytes_to;

 private:
  bool happens(double chance) { return std::bernoulli_distribution(chance)(random); }
  Seconds arrival() { return now + 50us + weather_.jitter * std::uniform_real_distribution()(random); }

  struct Port final : Datagrams {
    explicit Port(FakeNetwork& owner) : network(owner) {}
    [[nodiscard]] size_t longest() const override { return sizeof(PacketHeader) + kPayloadBytes; }
    [[nodiscard]] size_t backlog() const override { return SIZE_MAX; }

    size_t send(std::span<const Outgoing> datagrams) override {
      datagrams = datagrams.first(std::min<size_t>(datagrams.size(), network.random() % 40));
      network.datagrams_sent += datagrams.size();
      for (const auto& [header, payload] : datagrams) {
        for (Port& other : network.ports_) {
          if (network.is_cut_off(other) || network.happens(network.weather_.loss)) continue;
          for (int copies = network.happens(network.weather_.duplication) ? 2 : 1; copies > 0; --copies) {
            other.arriving.emplace(std::max(network.arrival(), network.weather_.stall_until),
                                   std::string(header).append(payload));
          }
        }
      }
      return datagrams.size();
    }

    bool receive(const std::function<void(std::string_view)>& take) override {
      for (; !arriving.empty() && arriving.begin()->first <= network.now; arriving.erase(arriving.begin())) {
        take(arriving.begin()->second);
      }
      return false;
    }

    FakeNetwork& network;
    std::multimap<Seconds, std::string> arriving;
  };

  // It cuts the stream anywhere.
  struct FakeLink final : Link {
    FakeLink(FakeNetwork& owner, int own, int other) : network(owner), from(own), to(other) {}

    Progress test_send() override {
      const size_t room = network.random() % 600;
      const Seconds when = network.arrival();
      size_t sent = 0;
      auto& pipe = network.pipes_[{from, to}];
      for (const iovec& part : unsent_) {
        for (size_t i = 0; i < part.iov_len && sent < room; ++i, ++sent)
          pipe.emplace_back(when, static_cast<std::byte*>(part.iov_base)[i]);
      }
      network.link_bytes_to[to] += sent;
      consume(unsent_, sent);
      return progress_of(unsent_.empty(), sent != 0);
    }

    Progress test_receive() override {
      auto& pipe = network.pipes_[{to, from}];
      size_t received = 0;
      for (; received < unfilled_.size() && !pipe.empty() && pipe.front().first <= network.now; pipe.pop_front())
        unfilled_[received++] = pipe.front().second;
      unfilled_ = unfilled_.subspan(received);
      return progress_of(unfilled_.empty(), received != 0);
    }

    FakeNetwork& network;
    int from;
    int to;
  };

  [[nodiscard]] bool is_cut_off(const Port& port) const {
    return now >= weather_.outage_from && (weather_.outage_host < 0 || &port == &ports_[weather_.outage_host]);
  }

  Weather weather_;
  std::deque<Port> ports_;
  std::map<std::pair<int, int>, FakeLink> links_;
  std::map<std::pair<int, int>, std::deque<std::pair<Seconds, std::byte>>> pipes_;
};

}  // namespace unisono::impl
