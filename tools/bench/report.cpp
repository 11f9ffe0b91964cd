#include "bench/report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace unisono::tools {
namespace {

struct Bandwidth {
  double algorithm;
  double bus;
};

// In GB/s.
Bandwidth bandwidth_of(const Measurement& measurement, const Timing& timing, int ranks) {
  const double algorithm = double(measurement.bytes) / timing.microseconds / 1e3;
  return {algorithm, algorithm * measurement.workload.collective->bus_factor(ranks)};
}

double limit_microseconds(const Measurement& measurement, const Setup& setup) {
  return 1e6 * double(measurement.bytes) * measurement.workload.collective->traffic(setup.ranks) /
         setup.copy_rate.value();
}

const char* op_name(const Workload& workload) {
  return workload.collective->reduction != Reduction::none ? unisono_op_name(workload.op) : "none";
}
int root_of(const Workload& workload) { return workload.collective->rooted ? workload.root : -1; }

}  // namespace

Report::Report(Setup setup, bool json) : setup_(std::move(setup)), json_(json) {
  if (json_) return;
  fmt::print("# Unisono {}: {} ranks as {}, on {}\n", unisono_version(), setup_.ranks,
             setup_.threads ? "threads" : "processes", setup_.device);
  if (setup_.calls != Calls::blocking) {
    fmt::print("# Calls are {}, and waited for at once.\n", kCallsNames.at(size_t(setup_.calls)));
  }
  if (setup_.copy_rate) {
    fmt::print(
        "# The limit is the time to read and write all buffers once, at the measured copy rate of {:.0f} GB/s.\n",
        *setup_.copy_rate / 1e9);
  }
}

void Report::add(const Measurement& measurement) {
  if (!json_) {
    if (measurements_.empty() || measurements_.back().workload.collective != measurement.workload.collective) {
      print_heading(*measurement.workload.collective);
    }
    print_row(measurement);
  }
  measurements_.push_back(measurement);
}

void Report::print_heading(const Collective& collective) const {
  fmt::print("#\n# {:<51}{:^36}{:^36}\n", collective.name, "out-of-place", "in-place");
  const std::string names = fmt::format("{:>11}{:>9}{:>9}{:>7}", "time", "algbw", "busbw", "#wrong");
  fmt::print("#{:>11}{:>14}{:>13}{:>9}{:>5}{}{}{}\n", "size", "count", "type", "redop", "root", names, names,
             setup_.copy_rate ? "      limit" : "");
  const std::string units = fmt::format("{:>11}{:>9}{:>9}{:>7}", "(us)", "(GB/s)", "(GB/s)", "");
  fmt::print("#{:>11}{:>14}{:>27}{}{}{}\n", "(B)", "(elements)", "", units, units,
             setup_.copy_rate ? "       (us)" : "");
}

void Report::print_row(const Measurement& measurement) const {
  const Workload& workload = measurement.workload;
  fmt::print("{:>12}{:>14}{:>13}{:>9}{:>5}", measurement.bytes, measurement.count, unisono_type_name(workload.type),
             op_name(workload), root_of(workload));
  for (const Timing& timing : {measurement.out_of_place, measurement.in_place}) {
    const Bandwidth bandwidth = bandwidth_of(measurement, timing, setup_.ranks);
    fmt::print(" {:>10.2f} {:>8.2f} {:>8.2f} {:>6}", timing.microseconds, bandwidth.algorithm, bandwidth.bus,
               timing.wrong);
  }
  if (setup_.copy_rate) fmt::print(" {:>10.2f}", limit_microseconds(measurement, setup_));
  fmt::print("\n");
  std::fflush(stdout);
}

void Report::print_json() const {
  using Json = nlohmann::ordered_json;
  Json document{{"version", unisono_version()},
                {"ranks", setup_.ranks},
                {"ranks_are", setup_.threads ? "threads" : "processes"},
                {"device", setup_.device},
                {"calls", kCallsNames.at(size_t(setup_.calls))}};
  if (setup_.copy_rate) document["copy_gb_per_s"] = *setup_.copy_rate / 1e9;
  for (const Measurement& measurement : measurements_) {
    const auto describe = [&](const Timing& timing) {
      const Bandwidth bandwidth = bandwidth_of(measurement, timing, setup_.ranks);
      return Json{{"time_us", timing.microseconds},
                  {"algbw_gb_per_s", bandwidth.algorithm},
                  {"busbw_gb_per_s", bandwidth.bus},
                  {"wrong", timing.wrong}};
    };
    const Workload& workload = measurement.workload;
    Json result{{"collective", workload.collective->name},
                {"bytes", measurement.bytes},
                {"count", measurement.count},
                {"type", unisono_type_name(workload.type)},
                {"op", op_name(workload)},
                {"root", root_of(workload)},
                {"out_of_place", describe(measurement.out_of_place)},
                {"in_place", describe(measurement.in_place)}};
    if (setup_.copy_rate) result["limit_us"] = limit_microseconds(measurement, setup_);
    document["results"].push_back(result);
  }
  fmt::print("{}\n", document.dump(2));
}

void Report::finish() const {
  if (json_) print_json();
}

}  // namespace unisono::tools
