#include "doctor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <sstream>

#include "bench/measure.h"
#include "launcher.h"

namespace unisono::tools {
namespace {

struct Checkup {
  const char* name;
  const char* transports;
  unisono_counter counter;  // It must move, or else another path did the work.
  const char* advice;
  bool on_gpu = false;
};

constexpr std::array kCheckups{
    Checkup{"shared memory", "shm", UNISONO_SHARED_MEMORY_BYTES,
            "That is right on several hosts. Containers on one host share memory if they share a network namespace."},
    Checkup{"TCP", "tcp", UNISONO_PLANNED_BYTES,
            "Open the firewall between the hosts, or name their network in UNISONO_INTERFACE."},
    Checkup{
        "UCX", "ucx", UNISONO_PLANNED_BYTES,
        "It is needed only for InfiniBand and RoCE. For those, install UCX on every host, and build with its headers."},
    Checkup{"multicast", "shm,tcp,multicast", UNISONO_MULTICAST_BYTES,
            "Let UDP port 28561 through, give the switches an IGMP querier, and across routers raise "
            "UNISONO_MULTICAST_TTL."},
    Checkup{"shared GPU", "shm,tcp,cuda", UNISONO_SHARED_GPU_BYTES,
            "It is needed only by ranks that share a GPU, and those must share memory too.", true},
    Checkup{"NCCL", "shm,tcp,cuda,nccl", UNISONO_NCCL_BYTES,
            "It is needed only between different GPUs. For those, install NCCL 2.18 or later, or name it in "
            "UNISONO_NCCL_LIBRARY.",
            true},
    Checkup{"staged", "shm,tcp", UNISONO_STAGED_BYTES, "It needs CUDA, and a working path for host memory.", true}};

// NOLINTBEGIN(concurrency-mt-unsafe): the library's threads never read the environment.
std::string variable(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : ""; }
void set_variable(const char* name, const char* value) { setenv(name, value, 1); }
// NOLINTEND(concurrency-mt-unsafe)

// Whether a setting holds one of `words`, which are in lower case.
bool mentions(const char* name, std::initializer_list<std::string_view> words) {
  std::string text = variable(name);
  for (char& letter : text) letter = letter == ',' ? ' ' : char(std::tolower(static_cast<unsigned char>(letter)));
  std::istringstream stream(text);
  for (std::string word; stream >> word;) {
    if (std::ranges::find(words, word) != words.end()) return true;
  }
  return false;
}

bool is_right(const Measurement& result) { return result.in_place.wrong + result.out_of_place.wrong == 0; }

// A measurement makes dozens of calls, so a slow path gets a shorter message than the usual 4 MiB.
Measurement measure_bandwidth(Communicator& world, Device& device, const Collective* collective) {
  constexpr size_t kMostBytes = size_t{4} << 20;
  constexpr size_t kGrowth = 8;
  constexpr double kLongestCallMicroseconds = 30'000;
  size_t bytes = kMostBytes / kGrowth / kGrowth;
  for (; bytes < kMostBytes; bytes *= kGrowth) {
    const Measurement probe = measure(world, device, {.collective = collective, .bytes = bytes, .iterations = 1});
    if (!is_right(probe)) return probe;
    if (probe.out_of_place.microseconds * kGrowth > kLongestCallMicroseconds) break;
  }
  return measure(world, device, {.collective = collective, .bytes = bytes});
}

class Doctor {
 public:
  explicit Doctor(Communicator& world) : world_(world) {}

  int run() {
    say(fmt::format("{} ranks. Times are for all_reduce, or with multicast for broadcast.\n\n", world_.size()));
    const std::string gpu_problem = first_problem([&] { gpu_ = make_cuda_device(world_.rank()); });
    for (const Checkup& checkup : kCheckups) {
      const bool is_multicast = checkup.counter == UNISONO_MULTICAST_BYTES;
      if (checkup.on_gpu && !gpu_problem.empty()) {
        report(checkup, "not tried", gpu_problem + "\nGPU paths need a CUDA driver and a visible GPU on every rank.");
      } else if (is_multicast && (on_one_host_ || multicast_is_off_)) {
        report(checkup, "not tried", on_one_host_ ? "All ranks are on one host." : "UNISONO_MULTICAST is off.");
      } else if (checkup.counter == UNISONO_NCCL_BYTES && on_one_gpu_) {
        report(checkup, "not tried", "All ranks share one GPU.");
      } else {
        examine(checkup, is_multicast);
      }
    }
    return host_works_ && all_right_ ? EXIT_SUCCESS : EXIT_FAILURE;
  }

 private:
  void say(const std::string& text) const {
    if (world_.rank() == 0) fmt::print("{}", text);
    std::fflush(stdout);
  }

  void report(const Checkup& checkup, const char* verdict, const std::string& details) const {
    std::string text = fmt::format("{:<15}{:<15}", checkup.name, verdict);
    for (const char letter : details) text += letter == '\n' ? '\n' + std::string(30, ' ') : std::string(1, letter);
    say(text + '\n');
  }

  // The message of the lowest rank on which `action` throws.
  std::string first_problem(const std::function<void()>& action) {
    std::array<char, 2048> message{};
    try {
      action();
    } catch (const std::exception& error) {
      std::string_view(error.what()).copy(message.data(), message.size() - 1);
    }
    const int first = world_.all_reduce(message[0] != 0 ? world_.rank() : world_.size(), Op::min);
    if (first == world_.size()) return "";
    world_.broadcast(message, first);
    return fmt::format("Rank {}: {}", first, message.data());
  }

  void examine(const Checkup& checkup, bool is_multicast) {
    set_variable("UNISONO_TRANSPORTS", checkup.transports);
    set_variable("UNISONO_MULTICAST", is_multicast ? "force" : "off");
    std::array<Measurement, 2> results{};
    const std::string problem = first_problem([&] {
      const AllGather meet = [&](std::span<const std::byte> mine, std::span<std::byte> all) {
        world_.all_gather(mine, all);
      };
      Communicator trial(meet, world_.rank(), world_.size(), {.name = checkup.name, .timeout = Seconds(20)});
      const auto* const collective = &*std::ranges::find(
          collectives(), std::string_view(is_multicast ? "broadcast" : "all_reduce"), &Collective::name);
      Device& device = checkup.on_gpu ? *gpu_ : *host_;
      results[0] = measure(trial, device, {.collective = collective, .bytes = 8});
      if (trial.counter(checkup.counter) == 0)
        throw std::runtime_error("these ranks take another path; UNISONO_LOG=info says why");
      results[1] = measure_bandwidth(trial, device, collective);
    });
    if (!problem.empty()) return report(checkup, "does not work", problem + '\n' + checkup.advice);

    all_right_ &= std::ranges::all_of(results, is_right);
    host_works_ |= !checkup.on_gpu;
    on_one_host_ |= checkup.counter == UNISONO_SHARED_MEMORY_BYTES;
    on_one_gpu_ |= checkup.counter == UNISONO_SHARED_GPU_BYTES;
    const char* const own = std::strrchr(checkup.transports, ',') != nullptr ? std::strrchr(checkup.transports, ',') + 1
                                                                             : checkup.transports;
    const bool is_excluded =
        !allowed_.empty() && checkup.counter != UNISONO_STAGED_BYTES && strcasestr(allowed_.c_str(), own) == nullptr;
    report(checkup, std::ranges::all_of(results, is_right) ? "works" : "WRONG RESULTS",
           fmt::format("{:.2f} us for 8 B, {:.3g} GB/s for {} KiB{}", results[0].out_of_place.microseconds,
                       double(results[1].bytes) / results[1].out_of_place.microseconds / 1e3, results[1].bytes >> 10,
                       is_excluded ? fmt::format("\nAdd {} to UNISONO_TRANSPORTS to use it.", own) : ""));
  }

  Communicator& world_;
  std::unique_ptr<Device> host_ = make_host_device();
  std::unique_ptr<Device> gpu_;
  std::string allowed_ =
      mentions("UNISONO_TRANSPORTS", {"all", "any", "auto", "default"}) ? "" : variable("UNISONO_TRANSPORTS");
  bool multicast_is_off_ = mentions("UNISONO_MULTICAST", {"0", "off", "no", "false", "none", "disable", "disabled"});
  bool on_one_host_ = false;
  bool on_one_gpu_ = false;
  bool host_works_ = false;
  bool all_right_ = true;
};

int run_rank(std::optional<Communicator> world) {
  try {
    if (!world) world.emplace();
    return Doctor(*world).run();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return EXIT_FAILURE;
  }
}

}  // namespace

int run_doctor() {
  if (Communicator world; world.size() > 1) return run_rank(std::move(world));
  return launch({.ranks = 2}, [](int /*rank*/) { return run_rank(std::nullopt); });
}

}  // namespace unisono::tools
