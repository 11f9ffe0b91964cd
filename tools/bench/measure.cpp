#include "bench/measure.h"

#include <algorithm>
#include <array>
#include <cstring>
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

class Trial {
 public:
  Trial(Communicator& world, Device& device, const Workload& workload);
  Measurement run();

 private:
  Timing run_placed(bool in_place);
  double seconds_per_call(int calls);
  uint64_t count_wrong();
  [[nodiscard]] int input_value(int rank, size_t index) const;
  [[nodiscard]] int output_value(size_t block, size_t index) const;
  void call();
  void finish();

  Communicator& world_;
  Device& device_;
  const Workload& workload_;
  const Collective& collective_;
  size_t element_;
  size_t count_;
  size_t in_bytes_;
  size_t out_bytes_;
  size_t bytes_;
  std::array<std::shared_ptr<std::byte>, 2> buffers_;
  std::byte* in_ = nullptr;
  std::byte* out_ = nullptr;
};

Trial::Trial(Communicator& world, Device& device, const Workload& workload)
    : world_(world),
      device_(device),
      workload_(workload),
      collective_(*workload.collective),
      element_(unisono_type_size(workload.type)),
      count_(workload.bytes / element_ /
             (collective_.input_has_blocks || collective_.output_has_blocks ? world.size() : 1)),
      in_bytes_(count_ * element_ * (collective_.input_has_blocks ? world.size() : 1)),
      out_bytes_(count_ * element_ * (collective_.output_has_blocks ? world.size() : 1)),
      bytes_(std::max(in_bytes_, out_bytes_)),
      buffers_{device.allocate(bytes_), device.allocate(bytes_)} {}

Measurement Trial::run() {
  const Measurement measurement{workload_, bytes_, count_, run_placed(false), run_placed(true)};
  world_.barrier();  // Freeing GPU memory waits for the whole context, so no rank may still be enqueueing.
  return measurement;
}

Timing Trial::run_placed(bool in_place) {
  in_ = buffers_[0].get();
  out_ = buffers_[1].get();
  if (in_place || collective_.rooted) {
    const size_t own_block = world_.rank() * count_ * element_;
    out_ = in_ + (out_bytes_ < in_bytes_ ? own_block : 0);
    in_ += in_bytes_ < out_bytes_ ? own_block : 0;
  }
  const uint64_t wrong = count_wrong();
  constexpr double kRoundSeconds = 0.03;
  seconds_per_call(2);
  const int calls = workload_.iterations != 0 ? workload_.iterations
                                              : int(std::clamp(kRoundSeconds / seconds_per_call(5), 3.0, 20000.0));
  return {1e6 * median_of_five([&] { return seconds_per_call(calls); }), wrong};
}

void Trial::call() {
  const unisono_options options{.size = sizeof options, .stream = device_.stream()};
  check(collective_.call({world_.get(), in_, out_, count_, workload_.type, workload_.op, workload_.root, &options}));
}

void Trial::finish() {
  device_.synchronize();
  world_.check();
}

double Trial::seconds_per_call(int calls) {
  world_.barrier();
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < calls; ++i) {
    if (workload_.compute) device_.compute(in_, in_bytes_);
    call();
  }
  finish();
  return world_.all_reduce(Seconds(Clock::now() - start).count() / calls, Op::max);
}

int Trial::input_value(int rank, size_t index) const {
  return collective_.reduces ? reduction_input(workload_.op, rank, world_.size(), index) : plain_value(rank, index);
}

int Trial::output_value(size_t block, size_t index) const {
  if (collective_.input_has_blocks) index += world_.rank() * count_;
  if (collective_.reduces) return reduction_result(workload_.op, world_.size(), index);
  return input_value(collective_.rooted ? workload_.root : int(block), index);
}

uint64_t Trial::count_wrong() {
  std::vector<std::byte> actual(out_bytes_, std::byte{0xff});
  std::vector<std::byte> pattern(in_bytes_);
  fill(pattern, workload_.type, [&](size_t index) { return input_value(world_.rank(), index); });
  device_.copy(out_, actual.data(), out_bytes_);
  device_.copy(in_, pattern.data(), in_bytes_);
  finish();
  call();
  finish();
  device_.copy(actual.data(), out_, out_bytes_);
  finish();

  uint64_t wrong = 0;
  pattern.resize(count_ * element_);
  for (size_t start = 0; start < out_bytes_; start += pattern.size()) {
    fill(pattern, workload_.type, [&](size_t index) { return output_value(start / pattern.size(), index); });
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
