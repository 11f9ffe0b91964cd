// Stands where a profiler would, and prints the name of each range.

#include <nvtx3/nvToolsExt.h>

#include <cstdio>

// NOLINTNEXTLINE(readability-identifier-naming): NVTX's name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t find_table) {
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks*>(find_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangeStartA] = reinterpret_cast<NvtxFunctionPointer>(
      +[](const char* name) { return nvtxRangeId_t(std::printf("range %s\n", name)); });
  return 1;
}
