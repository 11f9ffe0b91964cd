// NCCL's environment variables, as Unisono's settings.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unisono/unisono.hpp>

namespace unisono::dropin {

// One line on standard error, unless the log is off.
void log_line(const std::string& text);

// By NCCL_COMM_BLOCKING, which overrules a config.
std::optional<bool> blocking_by_variable();

// With NCCL_COMM_ID, an id holds only that address, so all ranks that make one get the same.
Id id_by_variables();
Id fresh_id();

Communicator meet(const Id& id, int rank, int size, const CommunicatorOptions& options);
std::vector<Communicator> meet_in_process(int size);

}  // namespace unisono::dropin
