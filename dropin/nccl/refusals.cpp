// The functions that Unisono has no means for, and the way to the real NCCL for its own calls to them.

#include "nccl/comm.h"

namespace unisono::dropin {
namespace {

Result lacks(const char* function) {
  return guarded([&] { refuse(std::string(function) + " has no counterpart in Unisono", UNISONO_UNSUPPORTED); });
}

template <class Nothing>
Nothing lacks(const char* function, Nothing nothing) {
  lacks(function);
  return nothing;
}

}  // namespace

// The drop-in may have NCCL's soname, so the real one is known only by its path.
void* find_in_real_nccl(const char* name) {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    if (std::strstr(library->dlpi_name, "libnccl.so") != nullptr)
      static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  for (const std::string& path : paths) {
    void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library != nullptr && dlsym(library, "unisono_nccl_drop_in") == nullptr) return dlsym(library, name);
  }
  return nullptr;
}

NCCL_FUNCTION(Result, ncclGroupSimulateEnd, void* /*estimate*/) {
  unisono_group_cancel();
  if (unisono_group_depth() == 0) group() = {};
  return lacks(__func__);
}

// A job that asks for encryption must not run without it.
NCCL_FUNCTION(Result, ncclSetEncryption, const EncryptionConfig* config) {
  return guarded([&] {
    if (read_versioned(&required(config, "the config"), EncryptionConfig{}, "NCCL_ENCRYPTION_CONFIG_INITIALIZER")
            .mode != 0)
      refuse("in place of ncclSetEncryption, set UNISONO_ENCRYPT=on and UNISONO_TOKEN", UNISONO_UNSUPPORTED);
  });
}

// These read none of their arguments.
#define NCCL_LACKS(name) \
  NCCL_FUNCTION(Result, name) { return lacks(#name); }

// The table of NCCL's own parameters.
NCCL_LACKS(ncclParamBind)
NCCL_LACKS(ncclParamGet)
NCCL_LACKS(ncclParamGetAllParameterKeys)
NCCL_LACKS(ncclParamGetI8)
NCCL_LACKS(ncclParamGetI16)
NCCL_LACKS(ncclParamGetI32)
NCCL_LACKS(ncclParamGetI64)
NCCL_LACKS(ncclParamGetU8)
NCCL_LACKS(ncclParamGetU16)
NCCL_LACKS(ncclParamGetU32)
NCCL_LACKS(ncclParamGetU64)
NCCL_LACKS(ncclParamGetParameter)
NCCL_LACKS(ncclParamGetStr)
NCCL_FUNCTION(void, ncclParamDumpAll) { lacks(__func__); }

// The device API.

NCCL_LACKS(ncclGetCftDeviceLeInfo)
NCCL_LACKS(ncclGetLsaDevicePointer)
NCCL_LACKS(ncclGetLsaMultimemDevicePointer)
NCCL_LACKS(ncclGetMultimemDeviceLeInfo)
NCCL_LACKS(ncclGetMultimemDevicePointer)
NCCL_LACKS(ncclGetPeerDeviceLeInfo)
NCCL_LACKS(ncclGetPeerDevicePointer)

struct Team {
  int size;
  int rank;
  int stride;
};

NCCL_FUNCTION(Result, ncclDevCommCreate, Comm* /*comm*/, const void* /*needs*/, void* /*result*/) {
  return lacks(__func__);
}

NCCL_FUNCTION(Result, ncclDevCommDestroy, Comm* comm, const void* on_device) {
  FORWARD_IF_FOREIGN(comm, ncclDevCommDestroy, comm, on_device)
  return lacks(__func__);
}

#define NCCL_LACKS_TEAM(name)             \
  NCCL_FUNCTION(Team, name, Comm* comm) { \
    FORWARD_IF_FOREIGN(comm, name, comm)  \
    return lacks(#name, Team{});          \
  }

NCCL_LACKS_TEAM(ncclTeamCftMultimem)
NCCL_LACKS_TEAM(ncclTeamLsa)
NCCL_LACKS_TEAM(ncclTeamRail)
NCCL_LACKS_TEAM(ncclTeamWorld)

NCCL_FUNCTION(Team, ncclTeamCft, Comm* comm, int mode) {
  FORWARD_IF_FOREIGN(comm, ncclTeamCft, comm, mode)
  return lacks(__func__, Team{});
}

NCCL_FUNCTION(int, ncclTeamRankToWorld, Comm* comm, Team team, int rank) {
  FORWARD_IF_FOREIGN(comm, ncclTeamRankToWorld, comm, team, rank)
  return lacks(__func__, -1);
}

NCCL_FUNCTION(int, ncclTeamRankToLsa) { return lacks(__func__, -1); }

NCCL_FUNCTION(Result, ncclGinBarrierCreateRequirement, Comm* comm, Team team, int count, void* handle, void* needs) {
  FORWARD_IF_FOREIGN(comm, ncclGinBarrierCreateRequirement, comm, team, count, handle, needs)
  return lacks(__func__);
}

// These only compute sizes, and take no handle that would show who calls.

NCCL_FUNCTION(int, ncclLLA2ACalcSlots, int elements, int element_size) {
  FORWARD_IF_LOADED(ncclLLA2ACalcSlots, elements, element_size)
  return lacks(__func__, -1);
}

NCCL_FUNCTION(Result, ncclLLA2ACreateRequirement, int blocks, int slots, void* handle, void* needs) {
  FORWARD_IF_LOADED(ncclLLA2ACreateRequirement, blocks, slots, handle, needs)
  return lacks(__func__);
}

NCCL_FUNCTION(Result, ncclLsaBarrierCreateRequirement, Team team, int count, void* handle, void* needs) {
  FORWARD_IF_LOADED(ncclLsaBarrierCreateRequirement, team, count, handle, needs)
  return lacks(__func__);
}

NCCL_FUNCTION(Result, ncclGinOutboxCreateRequirement, int blocks, int size_log2, void* handle, void* needs) {
  FORWARD_IF_LOADED(ncclGinOutboxCreateRequirement, blocks, size_log2, handle, needs)
  return lacks(__func__);
}

NCCL_FUNCTION(Result, ncclGinInboxA2ACreateRequirement, Team peers, int blocks, int size_log2, void* handle,
              void* needs) {
  FORWARD_IF_LOADED(ncclGinInboxA2ACreateRequirement, peers, blocks, size_log2, handle, needs)
  return lacks(__func__);
}

}  // namespace unisono::dropin
