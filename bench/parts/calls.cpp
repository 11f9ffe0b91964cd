// Times all_reduce_parts beside adding the parts locally and calling all_reduce. Each rank has four float32 parts.
//
//   unisono run -n 2 build/bin/parts [BYTES_OF_A_PART...]

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <unisono/unisono.hpp>

namespace {

using unisono::Op;
using Clock = std::chrono::steady_clock;

constexpr size_t kPartsOfRank = 4;

// In one pass, and with wide vectors: the best that a program could do for itself.
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
void add_locally(const float* __restrict parts, float* __restrict sum, size_t count) {
  for (size_t i = 0; i < count; ++i)
    sum[i] = (parts[i] + parts[count + i]) + (parts[2 * count + i] + parts[3 * count + i]);
}

// The first one's microseconds on the slowest rank, and each other's ratio to it. They take turns, and medians count.
std::vector<double> time_in_turns(unisono::Communicator& world, const std::vector<std::function<void()>>& rivals) {
  constexpr int kTurns = 21;
  constexpr double kMicrosecondsOfTurn = 2000;
  const auto time = [&](const std::function<void()>& rival, int calls) {
    rival();
    world.barrier();
    const Clock::time_point began = Clock::now();
    for (int call = 0; call < calls; ++call) rival();
    return world.all_reduce(std::chrono::duration<double, std::micro>(Clock::now() - began).count() / calls, Op::max);
  };
  const int calls = 1 + int(kMicrosecondsOfTurn / time(rivals.front(), 10));
  std::vector<std::vector<double>> turns(rivals.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t rival = 0; rival < rivals.size(); ++rival)
      turns[rival].push_back(time(rivals[rival], calls) / (rival == 0 ? 1 : turns.front().back()));
  }
  std::vector<double> medians;
  for (std::vector<double>& times : turns) {
    std::ranges::sort(times);
    medians.push_back(times[kTurns / 2]);
  }
  return medians;
}

void measure(unisono::Communicator& world, size_t count) {
  const std::vector<float> memory((kPartsOfRank + 1) * count, 0.25F);
  const std::span even = std::span(memory).first(kPartsOfRank * count);
  // Every cut is one part earlier, which splits the most subtrees.
  const size_t held = kPartsOfRank - size_t{world.rank() == 0} + size_t{world.rank() == world.size() - 1};
  const std::span uneven = std::span(memory).first(held * count);
  std::vector<float> out(count);
  std::vector<unisono::BFloat16> narrow(count);
  const std::vector<double> times = time_in_turns(world, {[&] {
                                                            add_locally(even.data(), out.data(), count);
                                                            world.all_reduce(out, Op::sum);
                                                          },
                                                          [&] { world.all_reduce_parts(even, out, Op::sum); },
                                                          [&] { world.all_reduce_parts(uneven, out, Op::sum); },
                                                          [&] { world.all_reduce_parts(even, narrow, Op::sum); }});
  if (world.rank() != 0) return;
  fmt::print("| {} | {:.2f} | {:.2f} | {:.2f} | {:.2f} |\n", count * sizeof(float), times[0], times[1], times[2],
             times[3]);
}

}  // namespace

int main(int count, char** arguments) try {
  std::vector<size_t> sizes;
  for (const char* text : std::span(arguments, count).subspan(1)) sizes.push_back(std::stoul(text));
  if (sizes.empty()) sizes = {8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20};
  unisono::Communicator world;
  if (world.rank() == 0) {
    fmt::print("| Bytes of a part | Add, then all_reduce (µs) | Even cuts (ratio) | Uneven cuts | To bfloat16 |\n");
    fmt::print("|---|---|---|---|---|\n");
  }
  for (const size_t bytes : sizes) measure(world, bytes / sizeof(float));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
