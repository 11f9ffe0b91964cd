#include "base/settings.h"

#include <gmock/gmock.h>

#include <cmath>

namespace unisono::impl {
namespace {

using ::testing::HasSubstr;

Settings with(const std::string& name, const std::string& value) { return read_settings({{name, value}}); }

std::string complaint(const std::string& name, const std::string& value) {
  const Settings settings = with(name, value);
  return settings.error ? settings.error->what() : "";
}

Settings accepted(const std::string& name, const std::string& value) {
  EXPECT_EQ(complaint(name, value), "");
  return with(name, value);
}

TEST(Settings, TimeoutTakesUnitsInAnyCase) {
  for (const char* text : {"90", "90.0", "90s", "90 S", "1.5min", "90000 ms", "90 seconds", "1.5 Minutes", "9e1"}) {
    EXPECT_DOUBLE_EQ(with("UNISONO_TIMEOUT", text).timeout.count(), 90) << text;
  }
  for (const char* text : {"Never", "inf", "Infinity", "none", "OFF"}) {
    EXPECT_TRUE(std::isinf(accepted("UNISONO_TIMEOUT", text).timeout.count())) << text;
  }
}

TEST(Settings, AmbiguousTimeoutsAreRefused) {
  for (const char* text : {"0", "-1", "soon", "1,5", "5 days", "nan"}) {
    EXPECT_THAT(complaint("UNISONO_TIMEOUT", text),
                HasSubstr("UNISONO_TIMEOUT=\"" + std::string(text) + "\": expected"));
  }
}

TEST(Settings, TransportsIgnoreCaseSpacesAndOrder) {
  EXPECT_EQ(describe_shared_settings(with("UNISONO_TRANSPORTS", "CUDA , Shm,")),
            describe_shared_settings(with("UNISONO_TRANSPORTS", "shm,cuda")));
  EXPECT_FALSE(with("UNISONO_TRANSPORTS", "shm,cuda").allows(TransportKind::tcp));
  EXPECT_THAT(complaint("UNISONO_TRANSPORTS", "shm,ib"), HasSubstr("\"ib\" is not one of shm, tcp"));
}

TEST(Settings, AddressesHaveThreeForms) {
  EXPECT_EQ(with("UNISONO_ADDRESS", "node7 : 29500").address->host, "node7");
  EXPECT_EQ(with("UNISONO_ADDRESS", "[::1]:80").address->host, "::1");
  EXPECT_EQ(with("UNISONO_ADDRESS", "[::1]:80").address->port, 80);
  EXPECT_EQ(with("UNISONO_ADDRESS", "@job").address->port, std::nullopt);
  for (const char* text : {"node7", "::1:80", ":80", "node7:0", "node7:70000", "node7:http"}) {
    EXPECT_THAT(complaint("UNISONO_ADDRESS", text), HasSubstr("expected")) << text;
  }
}

TEST(Settings, PortsAreOneOrARange) {
  for (const char* text : {"50000-50099", "50000 - 50099", "50000:50099"}) {
    EXPECT_EQ(accepted("UNISONO_PORTS", text).ports.first, 50000);
    EXPECT_EQ(accepted("UNISONO_PORTS", text).ports.last, 50099);
  }
  EXPECT_EQ(accepted("UNISONO_PORTS", "65535").ports.last, 65535);
  EXPECT_EQ(accepted("UNISONO_PORTS", "Any").ports.first, 0);
  for (const char* text : {"0-10", "9-8", "1-65536", "-5", "5-", "http", "1-2-3"})
    EXPECT_THAT(complaint("UNISONO_PORTS", text), HasSubstr("expected")) << text;
}

TEST(Settings, LinkSpeedIsInBitsAndNeedsAUnit) {
  for (const char* text : {"2.5Gbit", "2.5 Gbit/s", "2500Mb/s", "2.5G", "2500 MBIT", "2.5GbE", "2.5gbps"})
    EXPECT_EQ(accepted("UNISONO_LINK_SPEED", text).link_rate, 2.5e9 / 8) << text;
  EXPECT_EQ(accepted("UNISONO_LINK_SPEED", "auto").link_rate, std::nullopt);
  for (const char* text : {"1000", "0Gbit", "-1Gbit", "1GB/s", "fast", "Gbit", "1 gallon"})
    EXPECT_THAT(complaint("UNISONO_LINK_SPEED", text), HasSubstr("expected bits per second")) << text;
}

TEST(Settings, EncryptionIsOffUnlessAskedFor) {
  EXPECT_FALSE(read_settings({}).encrypt);
  for (const char* text : {"on", "ON", "1", "True"}) EXPECT_TRUE(accepted("UNISONO_ENCRYPT", text).encrypt);
  EXPECT_THAT(complaint("UNISONO_ENCRYPT", "tls"), HasSubstr("is not one of off, on"));
}

TEST(Settings, EveryBadValueIsNamed) {
  const Settings settings =
      read_settings({{"UNISONO_ADDRESS", "one"}, {"UNISONO_LOG", "loud"}, {"UNISONO_TIMOUT", "5"}});
  EXPECT_THAT(settings.error->what(),
              ::testing::AllOf(HasSubstr("UNISONO_ADDRESS=\"one\""), HasSubstr("UNISONO_LOG=\"loud\"")));
  EXPECT_THAT(settings.unknown_names, ::testing::ElementsAre("UNISONO_TIMOUT"));
}

TEST(Settings, EveryWordForOffTurnsOff) {
  for (const char* word : {"0", "off", "OFF", "No", "false", "None", "disabled"}) {
    SCOPED_TRACE(word);
    EXPECT_EQ(accepted("UNISONO_TRACE", word).trace, "");
    EXPECT_EQ(accepted("UNISONO_TUNE", word).tune, "");
    EXPECT_EQ(accepted("UNISONO_MULTICAST", word).multicast, Usage::off);
    EXPECT_EQ(accepted("UNISONO_LOG", word).log, LogLevel::off);
    EXPECT_FALSE(accepted("UNISONO_REPRODUCIBLE", word).reproducible);
  }
}

TEST(Settings, GpuFailureIsTheCommunicatorsUnlessItIsNamed) {
  EXPECT_EQ(accepted("UNISONO_GPU_FAILURE", "Stop").gpu_failure, GpuFailure::stop);
  EXPECT_EQ(accepted("UNISONO_GPU_FAILURE", "RELEASE").gpu_failure, GpuFailure::release);
  for (const char* word : {"default", "Auto"})
    EXPECT_EQ(accepted("UNISONO_GPU_FAILURE", word).gpu_failure, std::nullopt) << word;
  EXPECT_THAT(complaint("UNISONO_GPU_FAILURE", "off"), HasSubstr("release"));
}

TEST(Settings, EveryWordForOnTurnsOn) {
  for (const char* word : {"1", "on", "Yes", "TRUE"}) {
    SCOPED_TRACE(word);
    EXPECT_EQ(accepted("UNISONO_MULTICAST", word).multicast, Usage::automatic);
    EXPECT_EQ(accepted("UNISONO_LOG", word).log, LogLevel::info);
    EXPECT_TRUE(accepted("UNISONO_REPRODUCIBLE", word).reproducible);
  }
}

TEST(Settings, AnyOtherTraceIsAFileName) {
  for (const char* file : {"1", "on", "./off", "off.json", "Trace.JSON"}) {
    EXPECT_EQ(accepted("UNISONO_TRACE", file).trace, file);
  }
}

TEST(Settings, DefaultsMayBeTyped) {
  for (const char* word : {"all", "ANY", "auto", "Default"}) {
    SCOPED_TRACE(word);
    EXPECT_TRUE(accepted("UNISONO_TRANSPORTS", word).transports.all());
    EXPECT_THAT(accepted("UNISONO_INTERFACE", word).interfaces, ::testing::IsEmpty());
    EXPECT_EQ(accepted("UNISONO_TUNE", word).tune, "");
  }
  EXPECT_TRUE(accepted("UNISONO_TRANSPORTS", "tcp, all").transports.all());
  EXPECT_EQ(accepted("UNISONO_NCCL_LIBRARY", "libnccl.so.2").nccl_library, "");
  EXPECT_EQ(accepted("UNISONO_TIMEOUT", "default").timeout.count(), 1800);
  EXPECT_EQ(accepted("UNISONO_LOG", "WARNING").log, LogLevel::warn);
  EXPECT_EQ(accepted("UNISONO_TOKEN", "default").token, "default");
}

TEST(Settings, BadRankAndWorldSizeCountOnlyByHand) {
  const Settings settings = read_settings({{"RANK", "gold"}, {"WORLD_SIZE", "0"}});
  EXPECT_FALSE(settings.error);
  ASSERT_TRUE(settings.by_hand_error);
  EXPECT_THAT(settings.by_hand_error->what(),
              ::testing::AllOf(HasSubstr("RANK=\"gold\""), HasSubstr("WORLD_SIZE=\"0\"")));
}

TEST(Settings, TheTokenIsNeverShown) {
  EXPECT_THAT(describe_settings({{"UNISONO_TOKEN", "hush"}}),
              ::testing::AllOf(HasSubstr("(set, hidden)"), ::testing::Not(HasSubstr("hush"))));
}

}  // namespace
}  // namespace unisono::impl
