#include "bench/measure.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "bench/values.h"

namespace unisono::tools {
namespace {

using Clock = std::chrono::steady_clock;

template <class Round>
double median_of_five(const Round& round) {
  std::array<double, 5> times{};
  std::generate(times.begin(), times.end(), round);
  std::sort(times.begin(), times.end());
  return times[2];
}

size_t number_of(BlockCount blocks, int ranks) {
  switch (blocks) {
    case BlockCount::none: return 0;
    case BlockCount::one: return 1;
    case BlockCount::two: return 2;
    default: return ranks;
  }
}

class Trial {
 public:
  Trial(Communicator& world, Device& device, const Workload& workload);
  Measurement run();

 private:
  Timing run_placed(bool in_place);
  double seconds_per_call(int calls);
  uint64_t count_wrong();
  [[nodiscard]] int input_value(int rank, size_t index) const;
  [[nodiscard]] int output_value(const Origin& origin, size_t index) const;
  void issue(int step, Request* request);
  void call();
  void finish();

  Communicator& world_;
  Device& device_;
  const Workload& workload_;
  const Collective& collective_;
  Place place_;
  size_t element_;
  size_t in_blocks_;
  size_t out_blocks_;
  size_t count_;
  size_t in_bytes_;
  size_t out_bytes_;
  size_t bytes_;
  std::vector<size_t> counts_;
  std::vector<size_t> offsets_;
  std::array<std::shared_ptr<std::byte>, 2> buffers_;
  std::vector<Request> requests_;  // One for each step.
  std::byte* in_ = nullptr;
  std::byte* out_ = nullptr;
};

Trial::Trial(Communicator& world, Device& device, const Workload& workload)
    : world_(world),
      device_(device),
      workload_(workload),
      collective_(*workload.collective),
      place_{world.rank(), world.size(), workload.root},
      element_(unisono_type_size(workload.type)),
      in_blocks_(number_of(collective_.input, world.size())),
      out_blocks_(number_of(collective_.output, world.size())),
      count_(workload.bytes / element_ / std::max<size_t>({1, in_blocks_, out_blocks_})),
      in_bytes_(count_ * element_ * in_blocks_),
      out_bytes_(count_ * element_ * out_blocks_),
      bytes_(std::max(in_bytes_, out_bytes_)),
      counts_(world.size(), count_),
      offsets_(world.size()),
      buffers_{device.allocate(bytes_), device.allocate(bytes_)},
      requests_(collective_.steps) {
  std::exclusive_scan(counts_.begin(), counts_.end(), offsets_.begin(), size_t{0});
}

Measurement Trial::run() {
  const Measurement measurement{workload_, bytes_, count_, run_placed(false), run_placed(true)};
  world_.barrier();  // Freeing GPU memory waits for the whole context, so no rank may still be enqueueing.
  return measurement;
}

Timing Trial::run_placed(bool in_place) {
  in_ = buffers_[0].get();
  out_ = buffers_[1].get();
  if (collective_.placement == Placement::either ? in_place : collective_.placement == Placement::in_place) {
    const size_t own_block = world_.rank() * count_ * element_;
    out_ = in_ + (out_bytes_ < in_bytes_ ? own_block : 0);
    in_ += in_bytes_ < out_bytes_ ? own_block : 0;
  }
  if (workload_.calls == Calls::persistent) {
    for (int step = 0; step < collective_.steps; ++step) issue(step, &requests_[step]);
    call();  // So the start that is checked is not the first, and has other data.
    finish();
  }
  const uint64_t wrong = count_wrong();
  constexpr double kRoundSeconds = 0.03;
  seconds_per_call(2);
  const int calls = workload_.iterations != 0 ? workload_.iterations
                                              : int(std::clamp(kRoundSeconds / seconds_per_call(5), 3.0, 20000.0));
  return {1e6 * median_of_five([&] { return seconds_per_call(calls); }) / collective_.steps, wrong};
}

void Trial::issue(int step, Request* request) {
  unisono_request* handle = nullptr;
  const unisono_options options{.size = sizeof options,
                                .stream = device_.stream(),
                                .persistent = workload_.calls == Calls::persistent ? 1 : 0,
                                .request = request != nullptr ? &handle : nullptr};
  check(collective_.call({place_, world_.get(), in_, out_, count_, counts_.data(), offsets_.data(), workload_.type,
                          workload_.op, step, &options}));
  if (request != nullptr) request->reset(handle);
}

void Trial::call() {
  for (int step = 0; step < collective_.steps; ++step) {
    Request& request = requests_[step];
    switch (workload_.calls) {
      case Calls::blocking: issue(step, nullptr); break;
      case Calls::nonblocking: issue(step, &request); break;
      case Calls::persistent: request.start(); break;
    }
    request.wait();
  }
}

void Trial::finish() {
  device_.synchronize();
  world_.check();
}

double Trial::seconds_per_call(int calls) {
  const bool input_is_unused = collective_.rooted && in_blocks_ > 1 && place_.rank != place_.root;
  world_.barrier();
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < calls; ++i) {
    if (workload_.compute) device_.compute(in_, input_is_unused ? 0 : in_bytes_);
    call();
  }
  finish();
  return world_.all_reduce(Seconds(Clock::now() - start).count() / calls, Op::max);
}

int Trial::input_value(int rank, size_t index) const {
  switch (collective_.reduction) {
    case Reduction::of_all: return reduction_input(workload_.op, rank, place_.ranks, index);
    case Reduction::of_prefix: return scan_input(workload_.op, rank, place_.ranks, index);
    default: return plain_value(rank, index);
  }
}

int Trial::output_value(const Origin& origin, size_t index) const {
  const auto input_of = [&](int rank) { return input_value(origin.first + rank, origin.input_block * count_ + index); };
  return reduction_result(workload_.op, origin.ranks, input_of);
}

uint64_t Trial::count_wrong() {
  std::vector<std::byte> expected(out_bytes_, std::byte{0xff});
  std::vector<std::byte> actual(bytes_);
  fill(std::span(actual).first(in_bytes_), workload_.type,
       [&](size_t index) { return input_value(place_.rank, index); });
  device_.copy(out_, expected.data(), out_bytes_);
  device_.copy(in_, actual.data(), in_bytes_);
  finish();
  device_.copy(expected.data(), out_, out_bytes_);  // For the blocks that the call must leave alone.
  finish();
  call();
  finish();
  device_.copy(actual.data(), out_, out_bytes_);
  finish();

  uint64_t wrong = 0;
  const size_t block_bytes = count_ * element_;
  for (size_t start = 0; start < out_bytes_; start += block_bytes) {
    const std::span pattern = std::span(expected).subspan(start, block_bytes);
    const Origin origin = collective_.origin(place_, int(start / block_bytes));
    if (origin.ranks != 0) fill(pattern, workload_.type, [&](size_t index) { return output_value(origin, index); });
    if (std::memcmp(pattern.data(), &actual[start], pattern.size()) == 0) continue;
    for (size_t offset = 0; offset < pattern.size(); offset += element_) {
      wrong += std::memcmp(&pattern[offset], &actual[start + offset], element_) != 0 ? 1 : 0;
    }
  }
  return world_.all_reduce(wrong, Op::sum);
}

}  // namespace

Measurement measure(Communicator& world, Device& device, const Workload& workload) {
  return Trial(world, device, workload).run();
}

double measure_copy_rate(Communicator& world, Device& device) {
  constexpr size_t kBytes = size_t{512} << 20;
  constexpr int kCopies = 10;
  double rate = 0;
  world.barrier();
  if (world.rank() == 0) {
    const auto from = device.allocate(kBytes);
    const auto to = device.allocate(kBytes);
    rate = 2.0 * kBytes * kCopies / median_of_five([&] {
             const Clock::time_point start = Clock::now();
             for (int i = 0; i < kCopies; ++i) device.copy(to.get(), from.get(), kBytes);
             device.synchronize();
             return Seconds(Clock::now() - start).count();
           });
  }
  return world.broadcast(rate, 0);
}

}  // namespace unisono::tools
