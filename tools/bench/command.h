#pragma once

#include <CLI/App.hpp>

#include "bench/measure.h"

namespace unisono::tools {

// 1M, 1MB and 1MiB are all 2^20 bytes, as in nccl-tests.
CLI::Validator byte_size();

// `unisono bench`: its flags, and the ranks that it starts.
class BenchCommand {
 public:
  explicit BenchCommand(CLI::App& command);
  int run();

 private:
  [[nodiscard]] std::vector<Workload> workloads() const;
  [[nodiscard]] int run_threads() const;
  [[nodiscard]] int run_rank(const std::function<Communicator()>& join) const;

  std::vector<std::string> collectives_{"all_reduce"};
  int ranks_ = 0;
  bool threads_ = false;
  std::string memory_ = "host";
  std::string type_ = "float32";
  std::string op_ = "sum";
  std::string calls_ = "blocking";
  size_t min_bytes_ = 8;
  size_t max_bytes_ = size_t{128} << 20;
  size_t factor_ = 4;
  std::vector<size_t> sizes_;
  Workload common_;
  bool json_ = false;
};

}  // namespace unisono::tools
