// The public calls check an access at its origin, so the target's own check needs the service itself.

#include "windows/service.h"

#include "bootstrap/thread_exchange.h"
#include "support/job.h"

namespace unisono::testing {
namespace {

using Command = impl::WindowService::Command;

void expect_target_to_refuse(const Command& command) {
  impl::ThreadExchange::Board board(2);
  in_threads(2, [&](int rank) {
    impl::ThreadExchange exchange(board, rank, 2);
    const impl::Settings settings = impl::read_settings(impl::process_environment());
    auto own = impl::Communicator::create(exchange, settings, "w", impl::Patience(settings));
    std::array<std::byte, 32> memory{};
    std::array<std::byte, 16> data{};
    data.fill(std::byte{1});
    impl::WindowService service(*own, std::span(memory).subspan(8, 16), [](int /*peer*/) {});
    service.add_peer(1 - rank);
    if (rank == 1) service.start();
    exchange.all_gather({});
    if (rank == 0) service.submit({*own, impl::Collective::window_put, kPatience}, 1, command, data.data())->finish();
    const impl::FailureState& failure = own->membership().failure;
    for (const impl::Stopwatch stopwatch; !failure.is_set() && stopwatch.elapsed() < kPatience;)
      std::this_thread::sleep_for(1ms);
    EXPECT_THAT(failure.is_set() ? failure.error().what() : "", HasSubstr("where rank 1 has 16"));
    own.reset();
    EXPECT_THAT(memory, ::testing::Each(std::byte{0}));
    EXPECT_THAT(data, ::testing::Each(std::byte{1}));
  });
}

TEST(ThreadWindowService, TheTargetRefusesAnAccessOutsideItsWindow) {
  expect_target_to_refuse({Command::Kind::put, 1, 16});
  expect_target_to_refuse({Command::Kind::get, 9, 8});
  expect_target_to_refuse({Command::Kind::put, UINT64_MAX - 3, 8});
}

}  // namespace
}  // namespace unisono::testing
