#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/measure.h"

namespace unisono::tools {

struct Setup {
  int ranks;
  bool threads;
  std::string device;
  Calls calls;
  std::optional<double> copy_rate;  // Bytes per second, on a GPU.
};

// Prints a table row by row, or one JSON document at the end.
class Report {
 public:
  Report(Setup setup, bool json);
  void add(const Measurement& measurement);
  void finish() const;

 private:
  void print_heading(const Collective& collective) const;
  void print_row(const Measurement& measurement) const;
  void print_json() const;

  Setup setup_;
  bool json_;
  std::vector<Measurement> measurements_;
};

}  // namespace unisono::tools
