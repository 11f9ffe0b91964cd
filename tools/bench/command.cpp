#include "bench/command.h"

#include <fmt/core.h>

#include <future>

#include "bench/report.h"
#include "bench/values.h"
#include "cores.h"
#include "launcher.h"

namespace unisono::tools {
namespace {

template <class Name>
std::vector<std::string> names_of(size_t count, const Name& name) {
  std::vector<std::string> names(count);
  for (size_t i = 0; i < count; ++i) names[i] = name(i);
  return names;
}

std::vector<std::string> collective_names() {
  return names_of(collectives().size(), [](size_t i) { return collectives()[i].name; });
}
std::vector<std::string> type_names() {
  return names_of(kBenchTypes, [](size_t i) { return unisono_type_name(unisono_type(i)); });
}
std::vector<std::string> op_names() {
  return names_of(kBenchOps, [](size_t i) { return unisono_op_name(unisono_op(i)); });
}
std::vector<std::string> calls_names() { return {kCallsNames.begin(), kCallsNames.end()}; }

size_t index_of(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) - names.begin();
}

CLI::Validator one_of(const std::vector<std::string>& names) {
  return CLI::IsMember(names, CLI::ignore_case, CLI::ignore_underscore, CLI::ignore_space);
}

}  // namespace

CLI::Validator byte_size() {
  const auto no_sign = [](const std::string& text) {
    return text.find('-') == std::string::npos ? "" : "must not be negative";
  };
  return (CLI::Validator(no_sign, "") & CLI::AsSizeValue(false)).description("");
}

BenchCommand::BenchCommand(CLI::App& command) {
  command.option_defaults()->always_capture_default();
  std::vector<std::string> choices = collective_names();
  choices.emplace_back("all");
  command.add_option("collective", collectives_, "What to time")->delimiter(',')->transform(one_of(choices));
  command.add_option("-n,--ranks", ranks_, "How many ranks to start. Default: the launcher's, or else 2")
      ->default_str("")
      ->check(CLI::Range(1, kMostLocalRanks));
  command.add_flag("--threads", threads_, "Make the ranks threads of one process");
  command.add_option("-m,--memory", memory_, "Where the buffers live")->transform(one_of({"host", "cuda"}));
  command.add_option("-d,--type", type_, "Element type")->transform(one_of(type_names()));
  command.add_option("-o,--op", op_, "Operator")->transform(one_of(op_names()));
  command.add_option("-r,--root", common_.root, "Root rank");
  auto* sizes = command.add_option("-s,--sizes", sizes_, "Sizes of a rank's larger buffer, such as 1K,128M")
                    ->default_str("")
                    ->delimiter(',')
                    ->allow_extra_args(false)
                    ->transform(byte_size());
  command.add_option("-b,--min-bytes", min_bytes_, "First size")->transform(byte_size())->excludes(sizes);
  command.add_option("-e,--max-bytes", max_bytes_, "Last size")->transform(byte_size())->excludes(sizes);
  command.add_option("-f,--factor", factor_, "Ratio between sizes")->check(CLI::Range(2, 1 << 20))->excludes(sizes);
  command.add_option("-i,--iterations", common_.iterations, "Calls per round. Default: about 30 ms of them")
      ->default_str("")
      ->check(CLI::Range(1, 1 << 30));
  command.add_option("--calls", calls_, "How calls are made. Each is waited for at once")
      ->transform(one_of(calls_names()));
  command.add_flag("--compute", common_.compute,
                   "Before each call, run a kernel or write to the input, and time that too");
  command.add_flag("--json", json_, "Print JSON instead of a table");
}

std::vector<Workload> BenchCommand::workloads() const {
  std::vector<size_t> sizes = sizes_;
  for (size_t size = min_bytes_; sizes_.empty(); size = std::max<size_t>(1, size * factor_)) {
    sizes.push_back(size);
    if (size > max_bytes_ / factor_ || max_bytes_ == 0) break;
  }
  std::vector<Workload> all;
  Workload workload = common_;
  workload.type = unisono_type(index_of(type_names(), type_));
  workload.op = unisono_op(index_of(op_names(), op_));
  for (const std::string& name : collectives_) {
    workload.collective = &collectives()[index_of(collective_names(), name)];
    for (const size_t size : workload.collective->input == BlockCount::none ? std::vector<size_t>{0} : sizes) {
      workload.bytes = size;
      all.push_back(workload);
    }
  }
  return all;
}

int BenchCommand::run_rank(const std::function<Communicator()>& join) const {
  try {
    Communicator world = join();
    const std::unique_ptr<Device> device = memory_ == "cuda" ? make_cuda_device(world.rank()) : make_host_device();
    Setup setup{world.size(), threads_, device->name(), common_.calls, std::nullopt};
    if (memory_ == "cuda") setup.copy_rate = measure_copy_rate(world, *device);
    std::optional<Report> report;
    if (world.rank() == 0) report.emplace(setup, json_);
    bool all_right = true;
    for (const Workload& workload : workloads()) {
      const Measurement measurement = measure(world, *device, workload);
      all_right &= measurement.out_of_place.wrong == 0 && measurement.in_place.wrong == 0;
      if (report) report->add(measurement);
    }
    if (report) report->finish();
    std::fflush(stdout);
    world.barrier();
    world.close();
    return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "unisono: there is not enough memory for buffers of this size\n");
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
  }
  return EXIT_FAILURE;
}

int BenchCommand::run_threads() const {
  const Id id = create_id();
  const std::vector<cpu_set_t> shares = share_cpus(ranks_);
  std::vector<std::future<int>> threads(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) {
    threads[rank] = std::async(std::launch::async, [&, rank] {
      if (!shares.empty()) sched_setaffinity(0, sizeof shares[rank], &shares[rank]);
      return run_rank([&] { return Communicator(id, rank, ranks_); });
    });
  }
  int status = EXIT_SUCCESS;
  for (std::future<int>& thread : threads) status = std::max(status, thread.get());
  return status;
}

int BenchCommand::run() {
  if (min_bytes_ > max_bytes_) throw CLI::ValidationError("--min-bytes is above --max-bytes");
  if (index_of(collectives_, "all") < collectives_.size()) collectives_ = collective_names();
  common_.calls = Calls(index_of(calls_names(), calls_));
  if (ranks_ == 0 && !threads_) {
    Communicator world;
    if (world.size() > 1) return run_rank([&] { return std::move(world); });
  }
  if (ranks_ == 0) ranks_ = 2;
  if (threads_) return run_threads();
  return launch({.ranks = ranks_}, [this](int /*rank*/) { return run_rank([] { return Communicator(); }); });
}

}  // namespace unisono::tools
