#pragma once

#include <memory>

#include "base/settings.h"

namespace unisono::impl {

// All that set-up needs from the program that started the ranks: their numbers, and a way to hand rank 0's id to all.
class JobLauncher {
 public:
  virtual ~JobLauncher() = default;

  // Collective. `id` matters only on rank 0.
  virtual std::string share(const std::string& id) = 0;

  int rank = 0;
  int size = 1;
  int local_size = 0;  // The ranks on this host, if the launcher tells.
};

std::unique_ptr<JobLauncher> join_torchrun(const Environment& environment, const Settings& settings);
std::unique_ptr<JobLauncher> join_pmi(const Environment& environment, const Settings& settings);
std::unique_ptr<JobLauncher> join_pmix(const Settings& settings);

// For `unisono info`.
std::string describe_pmix();

// A variable that a launcher must have set.
int launcher_number(const Environment& environment, const char* name);

}  // namespace unisono::impl
