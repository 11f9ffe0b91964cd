#include "plan.h"

#include <fmt/core.h>

#include <unisono/unisono.hpp>

#include "bench/command.h"

namespace unisono::tools {
namespace {

// A bare number could be in any unit.
CLI::Validator with_unit(const std::map<std::string, double>& units) {
  const auto options =
      CLI::AsNumberWithUnit::Options(CLI::AsNumberWithUnit::CASE_INSENSITIVE | CLI::AsNumberWithUnit::UNIT_REQUIRED);
  return CLI::AsNumberWithUnit(units, options).description("");
}

}  // namespace

PlanCommand::PlanCommand(CLI::App& command) {
  command.add_option("collective", collective_, "What to predict")->capture_default_str();
  command.add_option("-s,--size", scenario_.bytes, "Of a rank's larger buffer")
      ->transform(byte_size())
      ->default_str("1M");
  command.add_option("-n,--ranks", scenario_.rank_count, "How many ranks")->capture_default_str();
  command.add_option("--hosts", scenario_.host_count, "How many hosts")->capture_default_str();
  command.add_option("--gpus", scenario_.gpus_per_host, "GPUs on each host. Default: host memory");
  command.add_option("--rate", scenario_.bits_per_second, "Of each host's link")
      ->transform(with_unit({{"kbit", 1e3}, {"mbit", 1e6}, {"gbit", 1e9}}))
      ->check(CLI::PositiveNumber)
      ->default_str("10Gbit");
  command.add_option("--latency", scenario_.latency, "One way between hosts")
      ->transform(with_unit({{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}}))
      ->check(CLI::PositiveNumber)
      ->default_str("25us");
}

int PlanCommand::run() {
  scenario_.collective = collective_.c_str();
  scenario_.latency /= 1e9;
  const char* text = nullptr;
  check(unisono_plan(&scenario_, &text));
  fmt::print("{}", text);
  return 0;
}

}  // namespace unisono::tools
