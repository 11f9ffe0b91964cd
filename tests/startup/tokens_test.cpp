#include "startup/common.h"

namespace unisono::testing {
namespace {

auto tokens_differ() { return IsError(UNISONO_INVALID_SETTING, HasSubstr("UNISONO_TOKEN differs")); }

TEST(Tokens, CountInAStore) {
  for (const char* odd_one : {"other", ""}) {
    FolderStore store;
    expect_success(in_processes(3, [&](int rank) {
      set_variable("UNISONO_TOKEN", rank == 1 ? odd_one : "ours");
      EXPECT_THAT(error_of([&] { std::ignore = store.join(rank, 3); }), tokens_differ());
      set_variable("UNISONO_TOKEN", "ours");
      expect_sum_of_ranks(store.join(rank, 3));
    }));
  }
}

TEST(Tokens, CountWithAnId) {
  Hosts::run(1, false, [](const Hosts& hosts) {
    hosts.enter(0);
    for (const Reach reach : {Reach::this_host, Reach::any_host}) {
      const ScopedVariable token("UNISONO_TOKEN", "ours");
      const Id id = create_id(reach);
      expect_success(in_processes(2, [&](int rank) {
        for (const char* wrong : {"other", ""}) {
          set_variable("UNISONO_TOKEN", wrong);
          EXPECT_THAT(error_of([&] { Communicator(id, rank, 2); }), tokens_differ());
        }
        set_variable("UNISONO_TOKEN", "ours");
        expect_sum_of_ranks({id, rank, 2, {.timeout = kPatience}});
      }));
    }
  });
}

TEST(Tokens, CountThoughTheIdsMakerHasNone) {
  const Id id = create_id();
  expect_success(in_processes(3, [&](int rank) {
    set_variable("UNISONO_TOKEN", rank == 2 ? "other" : "ours");
    EXPECT_THAT(error_of([&] { Communicator(id, rank, 3, {.timeout = kPatience}); }), tokens_differ());
  }));
}

TEST(Tokens, ThatTheLauncherMadeUpDoNotKeepTwoJobsApart) {
  FolderStore store;
  expect_success(in_processes(2, [&](int rank) {
    set_variable("UNISONO_TOKEN", fmt::format("unisono-run-{}", rank));
    expect_sum_of_ranks(store.join(rank, 2));
  }));
}

TEST(Tokens, AreNeededToEncryptAfterMeetingInAStore) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    FolderStore store;
    const ScopedVariable encrypt("UNISONO_ENCRYPT", "on");
    expect_success(hosts.start({0, 1}, [&](int rank) {
      ASSERT_EQ(unshare(CLONE_NEWUTS) + sethostname("telltale", 8), 0);
      expect_sum_of_ranks(store.join(rank, 2));
      set_variable("UNISONO_TOKEN", "");
      EXPECT_THAT(error_of([&] { std::ignore = store.join(rank, 2); }),
                  IsError(UNISONO_INVALID_SETTING, HasSubstr("Set UNISONO_TOKEN")));
    }));
    // The ranks' records did not pass through the store, as they do without encryption.
    EXPECT_THAT(store.all_values(), Not(HasSubstr("telltale")));
  });
}

TEST(Tokens, DoNotHideThatOneRankDoesNotEncrypt) {
  Hosts::run(2, false, [](const Hosts& hosts) {
    FolderStore store;
    expect_success(hosts.start({0, 1}, [&](int rank) {
      set_variable("UNISONO_ENCRYPT", rank == 1 ? "on" : "off");
      EXPECT_THAT(error_of([&] { std::ignore = store.join(rank, 2); }),
                  IsError(UNISONO_INVALID_SETTING, HasSubstr("UNISONO_ENCRYPT differs")));
    }));
  });
}

}  // namespace
}  // namespace unisono::testing
