// Names, service addresses and interfaces, as clusters have them.

#include "bootstrap/id.h"
#include "startup/common.h"
#include "support/conformance.h"

namespace unisono::testing {
namespace {

// From here on, this process knows only these names. It may call this again.
void set_names(const std::string& lines) {
  if (std::filesystem::exists("/etc/passwd")) mount_empty("/etc");
  std::ofstream("/etc/nsswitch.conf") << "hosts: files\n";
  std::ofstream("/etc/host.conf") << "multi on\n";
  std::ofstream("/etc/hosts") << lines << '\n';
}

void set_master(const std::string& host) {
  set_variable("UNISONO_ADDRESS", "");
  set_variable("MASTER_ADDR", host);
  set_variable("MASTER_PORT", "29500");
}

// Takes calls at port 29500 and passes them on to host 0, as a cluster's proxy does for a service's address.
void serve_as_proxy() {
  using impl::Socket;
  const Socket listener = Socket::listen(impl::Address::any(29500));
  std::vector<std::array<Socket, 2>> calls;
  const auto pass = [](Socket& from, Socket& to) {
    std::array<char, 4096> bytes{};
    if (to.established()) to.send(std::string_view(bytes.data(), from.receive(bytes.data(), bytes.size())));
  };
  for (const impl::Stopwatch stopwatch; stopwatch.elapsed() < 2 * kPatience; std::this_thread::sleep_for(200us)) {
    if (Socket caller = listener.accept())
      calls.push_back({std::move(caller), Socket::connect(impl::Address::resolve("10.77.0.1", 29500).front())});
    for (auto& [caller, callee] : calls) {
      pass(caller, callee);
      pass(callee, caller);
    }
    std::erase_if(calls, [](const std::array<Socket, 2>& call) { return call[0].closed() || call[1].closed(); });
  }
}

TEST(Meeting, AtAServiceAddressThatRankZeroDoesNotHave) {
  Hosts::run(3, false, [](const Hosts& hosts) {
    const Child proxy([&] {
      hosts.enter(2);
      serve_as_proxy();
    });
    for (const bool as_master : {true, false}) {
      expect_success(hosts.start({0, 1, 1}, [&](int rank) {
        as_master ? set_master("10.77.0.3") : set_variable("UNISONO_ADDRESS", "10.77.0.3:29500");
        if (rank == 0) std::this_thread::sleep_for(100ms);  // Until then the proxy takes calls and drops them.
        join_by_environment();
      }));
    }
  });
}

TEST(Meeting, AtANameThatMeansSomethingElseToRankZero) {
  for (const bool ipv6 : {false, true}) {
    Hosts::run(2, ipv6, [&](const Hosts& hosts) {
      for (const char* own_view : {"127.0.1.1 node0.cluster.test", "10.96.0.7 node0.cluster.test", ""}) {
        SCOPED_TRACE(own_view);
        expect_success(hosts.start({0, 1}, [&](int rank) {
          set_names(rank == 0 ? own_view : (ipv6 ? "fd77::1" : "10.77.0.1") + std::string(" node0.cluster.test"));
          set_master("node0.cluster.test");
          join_by_environment();
        }));
      }
    });
  }
}

TEST(Meeting, WhereRankZeroAloneIsToldLocalhost) {
  Hosts::run(2, true, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 1, 1}, [](int rank) {
      set_master(std::array{"localhost", "fd77::1", "[fd77::1]"}.at(rank));
      join_by_environment();
    }));
  });
}

TEST(Meeting, AtANameThatComesLateOrMoves) {
  Hosts::run(3, false, [](const Hosts& hosts) {
    // Unknown; a host where nobody listens; one that is gone.
    for (const char* at_first : {"", "10.77.0.3 job-0", "10.77.0.99 job-0"}) {
      SCOPED_TRACE(at_first);
      expect_success(hosts.start({0, 1}, [&](int /*rank*/) {
        set_names(at_first);
        set_master("job-0");
        const std::jthread name_server([] {
          std::this_thread::sleep_for(150ms);
          set_names("10.77.0.1 job-0");
        });
        join_by_environment();
      }));
    }
  });
}

TEST(Meeting, AtANameWithSeveralAddressesInAnyOrderOfStarting) {
  Hosts::run(3, false, [](const Hosts& hosts) {
    for (const int late : {0, 1, 2}) {
      expect_success(hosts.start({0, 1, 1}, [&](int rank) {
        set_names("fd00::5 job\n10.77.0.99 job\n10.77.0.3 job\n10.77.0.98 job\n10.77.0.1 job");
        set_variable("UNISONO_ADDRESS", "job:29500");
        if (rank == late) std::this_thread::sleep_for(200ms);
        join_by_environment();
      }));
    }
  });
}

TEST(Meeting, ThatFailsListsWhatWasTried) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    const auto expect_timeout = [&](const char* names, const auto& message) {
      expect_success(hosts.start({0, 1}, [&](int rank) {
        if (rank == 0) return;
        set_names(names);
        set_master("job");
        set_variable("UNISONO_LOG", "off");
        EXPECT_THAT(error_of([] { Communicator({.timeout = 1500ms}); }), IsError(UNISONO_TIMED_OUT, message));
      }));
    };
    expect_timeout("10.77.0.1 job\n10.77.0.99 job\n10.5.0.1 job",
                   AllOf(HasSubstr("10.77.0.1:29500: Connection refused"), HasSubstr("10.77.0.99:29500: "),
                         HasSubstr("10.5.0.1:29500: Network is unreachable")));
    expect_timeout("", HasSubstr("cannot find the host \"job\""));
  });
}

TEST(Meeting, StaysOnLoopbackForAJobOnOneHost) {
  Hosts::run(1, false, [](const Hosts& hosts) {
    for (const std::string settings :
         {"MASTER_ADDR=127.0.0.1", "MASTER_ADDR=127.0.0.1 UNISONO_TOKEN=t LOCAL_WORLD_SIZE=2",
          "UNISONO_ADDRESS=127.0.0.1:29500 UNISONO_TOKEN=t"}) {
      hosts.enter(0);
      const Outcome outcome = shell("export WORLD_SIZE=2 MASTER_PORT=29500 " + settings + R"(
          RANK=0 several_worlds &
          for try in $(seq 3000); do ss -Hnlt | grep 29500 && break; sleep 0.01; done
          RANK=1 several_worlds; wait)");
      EXPECT_THAT(outcome.output, AllOf(HasSubstr(" 127.0.0.1:29500"), HasSubstr("rank 1 of 2: 1")));
    }
  });
}

TEST(Meeting, OnATakenPortSaysWhatToDo) {
  Hosts::run(1, false, [](const Hosts& hosts) {
    expect_success(hosts.start({0, 0}, [](int rank) {
      if (rank != 0) return;
      const impl::Socket store = impl::Socket::listen(impl::Address::any(29500));
      set_master("10.77.0.1");
      EXPECT_THAT(error_of(join_by_environment),
                  IsError(UNISONO_SYSTEM_ERROR, HasSubstr("give UNISONO_ADDRESS another")));
    }));
  });
}

// Networks that both hosts seem to be on, and that lead nowhere. The real one comes last.
void add_dead_ends(const Hosts& hosts, int count, bool ipv6) {
  for (int host = 0; host < 2; ++host) {
    std::string commands = "address flush dev eth0\n";
    for (int net = 1; net <= count; ++net) {
      const std::string address =
          ipv6 ? fmt::format("fd10:{}::{}/64 nodad", net, host + 1) : fmt::format("10.{}.0.{}/24", net, host + 1);
      commands += fmt::format(
          "link add dead{0} type veth peer name end{0}\nlink set dead{0} up\nlink set end{0} up\naddress add {1} dev "
          "dead{0}\n",
          net, address);
    }
    const std::string address =
        ipv6 ? fmt::format("fd77::{}/64 nodad", host + 1) : fmt::format("10.77.0.{}/24", host + 1);
    commands += fmt::format(
        "link add last type bridge\nlink set eth0 master last\nlink set last up\naddress add {} dev last\n", address);
    hosts.configure(host, "echo '" + commands + "' | ip -batch -");
  }
}

TEST(Interfaces, OnlyTheLastOfManyJoinsTheHosts) {
  for (const auto& [count, ipv6] : {std::pair{5, false}, {5, true}, {15, false}}) {
    Hosts::run(2, ipv6, [count = count, ipv6 = ipv6](const Hosts& hosts) {
      add_dead_ends(hosts, count, ipv6);
      hosts.enter(0);
      const Id id = create_id(Reach::any_host);
      expect_success(
          hosts.start({0, 1}, [&](int rank) { expect_sum_of_ranks({id, rank, 2, {.timeout = kPatience}}); }));
    });
  }
}

TEST(Interfaces, OfPodsWithOneAddressEachAndALabel) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    for (int host = 0; host < 2; ++host) {
      hosts.configure(host,
                      fmt::format("ip address flush dev eth0; ip address add 10.77.0.{}/32 dev eth0 label eth0:pod\n"
                                  "ip route add default dev eth0",
                                  host + 1));
    }
    for (const char* names : {"", "eth0", "eth0:pod"}) {
      const ScopedVariable interface("UNISONO_INTERFACE", names);
      expect_success(hosts.start({0, 1}, [](int /*rank*/) { join_by_environment(); }));
    }
  });
}

TEST(Ports, OfSetUpLieInTheRange) {
  const ScopedVariable ports("UNISONO_PORTS", "50000-50001");
  Hosts::run(1, false, [](const Hosts& hosts) {
    hosts.enter(0);
    for (int count = 0; count < 2; ++count) create_id(Reach::any_host);
    EXPECT_THAT(shell("ss -Hnlt").output, AllOf(HasSubstr(":50000 "), HasSubstr(":50001 ")));
    EXPECT_THAT(error_of([] { create_id(Reach::any_host); }),
                IsError(UNISONO_INVALID_SETTING, HasSubstr("UNISONO_PORTS")));
  });
}

TEST(Contacts, KeepEveryAddressThatFitsAndSaySoIfOneDoesNot) {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<impl::Interface> interfaces(random() % 14 + 1);
    std::vector<impl::Address> expected;
    for (impl::Interface& interface : interfaces) {
      interface.address = impl::kAnyIpv4;
      for (size_t i = random() % 2 * 12; i < interface.address.size(); ++i) interface.address[i] = uint8_t(random());
      expected.emplace_back(interface.address, 80);
    }
    EXPECT_EQ(impl::Contact(interfaces, 80).addresses({}), expected);
    const impl::Contact cut(interfaces, 80, 40);
    EXPECT_THAT(cut.addresses({}), ::testing::IsSubsetOf(expected));
    EXPECT_EQ(cut.is_cut != 0, cut.count < expected.size());
  }
  std::vector<impl::Interface> many(60, {"", impl::kLoopback, {}});
  for (size_t index = 0; index < many.size(); ++index)
    many[index].address[13] = many[index].address[15] = uint8_t(index);
  EXPECT_EQ(impl::Contact(many, 80).count, many.size());
}

}  // namespace
}  // namespace unisono::testing
