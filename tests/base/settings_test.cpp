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

TEST(Settings, TimeoutTakesUnitsInAnyCase) {
  for (const char* text : {"90", "90.0", "90s", "90 S", "1.5min", "90000 ms", "9e1"}) {
    EXPECT_DOUBLE_EQ(with("UNISONO_TIMEOUT", text).timeout.count(), 90) << text;
  }
  EXPECT_TRUE(std::isinf(with("UNISONO_TIMEOUT", "Never").timeout.count()));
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

TEST(Settings, EveryBadValueIsNamed) {
  const Settings settings = read_settings({{"RANK", "one"}, {"UNISONO_LOG", "loud"}, {"UNISONO_TIMOUT", "5"}});
  EXPECT_THAT(settings.error->what(), ::testing::AllOf(HasSubstr("RANK=\"one\""), HasSubstr("UNISONO_LOG=\"loud\"")));
  EXPECT_THAT(settings.unknown_names, ::testing::ElementsAre("UNISONO_TIMOUT"));
}

TEST(Settings, TheTokenIsNeverShown) {
  EXPECT_THAT(describe_settings({{"UNISONO_TOKEN", "hush"}}),
              ::testing::AllOf(HasSubstr("(set, hidden)"), ::testing::Not(HasSubstr("hush"))));
}

}  // namespace
}  // namespace unisono::impl
