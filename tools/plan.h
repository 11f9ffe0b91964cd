#pragma once

#include <unisono/unisono.h>

#include <CLI/CLI.hpp>

namespace unisono::tools {

// `unisono plan`
class PlanCommand {
 public:
  explicit PlanCommand(CLI::App& command);
  int run();

 private:
  std::string collective_ = "all_reduce";
  unisono_scenario scenario_{
      .size = sizeof(unisono_scenario), .bytes = size_t{1} << 20, .rank_count = 2, .host_count = 1};
};

}  // namespace unisono::tools
