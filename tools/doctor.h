#pragma once

namespace unisono::tools {

// `unisono doctor`: tries each path between the launcher's ranks, or between two of its own. Fails if host memory has
// no path, or if any path gives a wrong result.
int run_doctor();

}  // namespace unisono::tools
