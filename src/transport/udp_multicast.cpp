#include <net/if.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

#include "base/bytes.h"
#include "os/descriptor.h"
#include "transport/datagrams.h"

// glibc 2.28's headers lack them, and a wheel that is built with those should still use them on a newer kernel.
#ifndef UDP_GRO
#define UDP_SEGMENT 103
#define UDP_GRO 104
#endif

namespace unisono::impl {
namespace {

constexpr uint16_t kPort = 28561;
constexpr size_t kLargestMtu = 9000;
constexpr int kWantedBacklog = 4 * kMiB;
// The kernel's limits for what it cuts into segments, or has joined.
constexpr size_t kLongestBatch = 65000;
constexpr size_t kMostSegments = 64;
constexpr size_t kBatchesAtOnce = 16;

// In the ranges that an organisation may use as it likes: 239.192.0.0/14 and ff18::/16.
Address address_of(const UdpGroup& group) {
  const bool is_ipv4 = Address(group.interface.address, 0).family() == AF_INET;
  IpAddress ip = is_ipv4 ? kAnyIpv4 : IpAddress{0xff, 0x18};
  std::memcpy(&ip[12], &group.name, 4);
  ip[12] = 239;
  ip[13] = 192 + ip[13] % 4;
  return {ip, kPort};
}

class UdpMulticast final : public Datagrams {
 public:
  explicit UdpMulticast(const UdpGroup& group)
      : address_(address_of(group)),
        socket_([&] { return socket(address_.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }) {
    if (!socket_) fail_system("open a UDP socket");
    ifreq request{};
    group.interface.name.copy(request.ifr_name, sizeof request.ifr_name - 1);
    if (ioctl(socket_.get(), SIOCGIFMTU, &request) != 0) fail_system("read the interface's MTU");
    longest_ = std::min<size_t>(request.ifr_mtu, kLargestMtu) - (address_.family() == AF_INET ? 28 : 48);

    set(SOL_SOCKET, SO_REUSEADDR, 1);
    set(SOL_SOCKET, SO_RCVBUF, kWantedBacklog);
    if (bind(socket_.get(), address_.get(), address_.length()) != 0) fail_system("bind to the multicast group");
    join(group, if_nametoindex(group.interface.name.c_str()));
    const int on = 1;
    const int off = 0;
    setsockopt(socket_.get(), SOL_UDP, UDP_GRO, &on, sizeof on);
    can_segment_ = setsockopt(socket_.get(), SOL_UDP, UDP_SEGMENT, &off, sizeof off) == 0;
  }

  [[nodiscard]] size_t longest() const override { return longest_; }

  // The kernel's figure includes its own overhead.
  [[nodiscard]] size_t backlog() const override {
    int bytes = 0;
    socklen_t length = sizeof bytes;
    getsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &bytes, &length);
    return bytes / 2;
  }

  size_t send(std::span<const Outgoing> datagrams) override {
    const size_t length = datagrams.front().header.size() + datagrams.front().payload.size();
    const size_t per_batch = can_segment_ ? std::min(kMostSegments, kLongestBatch / length) : 1;
    if (can_segment_ && std::exchange(segment_, length) != length) set(SOL_UDP, UDP_SEGMENT, int(length));
    parts_.clear();
    for (const auto& [header, payload] : datagrams) {
      for (const std::string_view part : {header, payload})
        parts_.push_back({const_cast<char*>(part.data()), part.size()});
    }
    messages_.clear();
    for (size_t first = 0; first < datagrams.size(); first += per_batch) {
      messages_.push_back({{.msg_name = const_cast<sockaddr*>(address_.get()),
                            .msg_namelen = address_.length(),
                            .msg_iov = &parts_[2 * first],
                            .msg_iovlen = 2 * std::min(per_batch, datagrams.size() - first)},
                           0});
    }
    const int sent = sendmmsg(socket_.get(), messages_.data(), messages_.size(), 0);
    if (sent >= 0) return std::min(datagrams.size(), sent * per_batch);
    if (errno == EAGAIN || errno == EINTR) return 0;
    // A device that cannot compute checksums cannot segment either. Any other failure is as good as a loss.
    if (errno != EIO || !std::exchange(can_segment_, false)) return datagrams.size();
    set(SOL_UDP, UDP_SEGMENT, 0);
    return 0;
  }

  bool receive(const std::function<void(std::string_view)>& take) override {
    struct alignas(cmsghdr) Control {
      std::array<char, CMSG_SPACE(sizeof(int))> bytes;
    };
    std::array<mmsghdr, kBatchesAtOnce> messages{};
    std::array<iovec, kBatchesAtOnce> rooms{};
    std::array<Control, kBatchesAtOnce> controls{};
    for (size_t i = 0; i < kBatchesAtOnce; ++i) {
      rooms[i] = {inbox_[i].data(), inbox_[i].size()};
      messages[i].msg_hdr = {
          .msg_iov = &rooms[i], .msg_iovlen = 1, .msg_control = &controls[i], .msg_controllen = sizeof(Control)};
    }
    const int count = recvmmsg(socket_.get(), messages.data(), messages.size(), 0, nullptr);
    for (int i = 0; i < count; ++i) {
      const std::string_view batch(inbox_[i].data(), messages[i].msg_len);
      int segment = int(batch.size());
      const cmsghdr* const joined = CMSG_FIRSTHDR(&messages[i].msg_hdr);
      if (joined != nullptr && joined->cmsg_type == UDP_GRO) std::memcpy(&segment, CMSG_DATA(joined), sizeof segment);
      for (size_t start = 0; start < batch.size() && segment > 0; start += segment) take(batch.substr(start, segment));
    }
    return count == int(kBatchesAtOnce);
  }

 private:
  template <class Value>
  void set(int level, int option, const Value& value) const {
    if (setsockopt(socket_.get(), level, option, &value, sizeof value) != 0) fail_system("set up the multicast socket");
  }

  // Nothing is fragmented, so the probe finds out whether the whole path has the interface's MTU.
  void join(const UdpGroup& group, unsigned interface) const {
    if (address_.family() == AF_INET) {
      ip_mreqn membership{reinterpret_cast<const sockaddr_in*>(address_.get())->sin_addr, {}, int(interface)};
      std::memcpy(&membership.imr_address, &group.interface.address[12], sizeof membership.imr_address);
      set(IPPROTO_IP, IP_ADD_MEMBERSHIP, membership);
      set(IPPROTO_IP, IP_MULTICAST_IF, membership);
      set(IPPROTO_IP, IP_MULTICAST_TTL, group.time_to_live);
      set(IPPROTO_IP, IP_MULTICAST_LOOP, int{group.has_local_members});
      set(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    } else {
      set(IPPROTO_IPV6, IPV6_JOIN_GROUP,
          ipv6_mreq{reinterpret_cast<const sockaddr_in6*>(address_.get())->sin6_addr, interface});
      set(IPPROTO_IPV6, IPV6_MULTICAST_IF, interface);
      set(IPPROTO_IPV6, IPV6_MULTICAST_HOPS, group.time_to_live);
      set(IPPROTO_IPV6, IPV6_MULTICAST_LOOP, int{group.has_local_members});
      set(IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    }
  }

  Address address_;
  Descriptor socket_;
  size_t longest_ = 0;
  bool can_segment_ = false;
  size_t segment_ = 0;
  std::vector<iovec> parts_;
  std::vector<mmsghdr> messages_;
  std::vector<std::array<char, 64 * kKiB>> inbox_{kBatchesAtOnce};
};

}  // namespace

std::unique_ptr<Datagrams> join_udp_group(const UdpGroup& group) { return std::make_unique<UdpMulticast>(group); }

}  // namespace unisono::impl
