#include "support/hosts.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>

#include "support/shell.h"

namespace unisono::testing {
namespace {

bool enter_private_network() {
  if (unshare(CLONE_NEWNET) == 0) return true;
  const uid_t user = getuid();
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
  return bool(std::ofstream("/proc/self/uid_map") << "0 " << user << " 1" << std::flush);
}

int own_namespace() { return open("/proc/thread-self/ns/net", O_RDONLY); }

void must_succeed(const std::string& command) {
  const Outcome outcome = shell("set -e; PATH=$PATH:/usr/sbin:/sbin\n" + command);
  if (outcome.status != 0) throw std::runtime_error(command + '\n' + outcome.output);
}

void run_inside(int network, const std::string& command) {
  const int before = own_namespace();
  setns(network, CLONE_NEWNET);
  must_succeed(command);
  setns(before, CLONE_NEWNET);
  close(before);
}

}  // namespace

void Hosts::run(int count, bool ipv6, const std::function<void(const Hosts&)>& body) {
  if (Child([] {
        _exit(enter_private_network() && shell("PATH=$PATH:/usr/sbin:/sbin ip link set lo up").status == 0 ? 0 : 1);
      }).wait() != 0) {
    GTEST_SKIP() << "this machine lacks the ip command, or does not allow network namespaces";
  }
  EXPECT_EQ(Child([&] { body(Hosts(count, ipv6)); }).wait(), 0);
}

Hosts::Hosts(int count, bool ipv6) : ipv6_(ipv6) {
  if (!enter_private_network()) throw std::runtime_error("cannot make a network namespace");
  hub_ = own_namespace();
  must_succeed("ip link add hub type bridge; ip link set hub up");
  for (int host = 0; host < count; ++host) {
    if (unshare(CLONE_NEWNET) != 0) throw std::runtime_error("cannot make a network namespace");
    namespaces_.push_back(own_namespace());
    must_succeed(
        fmt::format("ip link add eth0 type veth peer name port{} netns /proc/self/fd/{}\n"
                    "ip address add {}{} dev eth0; ip link set eth0 up; ip link set lo up",
                    host, hub_, address_of(host), ipv6 ? "/64 nodad" : "/24"));
    setns(hub_, CLONE_NEWNET);
    must_succeed(fmt::format("ip link set port{} master hub up", host));
  }
}

std::string Hosts::address_of(int host) const { return (ipv6_ ? "fd77::" : "10.77.0.") + std::to_string(host + 1); }

void Hosts::enter(int host) const {
  if (setns(namespaces_.at(host), CLONE_NEWNET) != 0) throw std::runtime_error("cannot enter a host");
}

void Hosts::configure(int host, const std::string& command) const { run_inside(namespaces_.at(host), command); }

void Hosts::configure_bridge(const std::string& command) const { run_inside(hub_, command); }

void Hosts::set_connected(int host, bool connected) const {
  run_inside(hub_, fmt::format("ip link set port{} {}", host, connected ? "master hub" : "nomaster"));
  // Addresses that did not resolve during the cut would stay failed for a while.
  for (size_t each = 0; connected && each < namespaces_.size(); ++each) configure(int(each), "ip neigh flush all");
}

std::vector<int> Hosts::start(const std::vector<int>& host_of, const std::function<void(int)>& body) const {
  return in_processes(int(host_of.size()), [&](int rank) {
    enter(host_of[rank]);
    set_variable("RANK", std::to_string(rank));
    set_variable("WORLD_SIZE", std::to_string(host_of.size()));
    set_variable("UNISONO_ADDRESS",
                 fmt::format(fmt::runtime(ipv6_ ? "[{}]:29500" : "{}:29500"), address_of(host_of[0])));
    set_variable("UNISONO_TOKEN", "a secret");
    body(rank);
  });
}

void Hosts::run_ranks(const std::vector<int>& host_of, const RankBody& body) const {
  expect_success(start(host_of, [&](int /*rank*/) {
    Communicator world({.timeout = kPatience});
    body(world);
  }));
}

}  // namespace unisono::testing
