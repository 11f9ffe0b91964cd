#pragma once

#include <string>

namespace unisono::testing {

struct Outcome {
  int status;
  std::string output;  // Standard output and error.
};

// Runs `script` in sh, for at most two minutes, with the programs of this build first on the PATH.
Outcome shell(const std::string& script);

}  // namespace unisono::testing
