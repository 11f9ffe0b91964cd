#include "bootstrap/launchers/mpi_library.h"

#include <dlfcn.h>

#include <initializer_list>

namespace unisono::impl {
namespace {

// Also in a library that was loaded privately, as Python's modules are.
void* find_in_mpi(const char* symbol) {
  void* found = dlsym(RTLD_DEFAULT, symbol);
  for (const char* name :
       {"libmpi.so.12", "libmpich.so.12", "libmpi.so.40", "libmpi_abi.so.0", "libmpi_abi.so.1", "libpmi2.so.0"}) {
    void* const library = found == nullptr ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (library == nullptr) continue;
    found = dlsym(library, symbol);
    dlclose(library);
  }
  return found;
}

}  // namespace

bool mpi_has_started() {
  int has_started = 0;
  if (void* const function = find_in_mpi("PMPI_Initialized")) reinterpret_cast<int (*)(int*)>(function)(&has_started);
  return has_started != 0;
}

bool mpi_speaks_pmi2() {
  void* const function = find_in_mpi("PMI2_Initialized");
  return function != nullptr && reinterpret_cast<int (*)()>(function)() != 0;
}

bool has_open_mpi_5() { return find_in_mpi("ompi_mpi_instance_null") != nullptr; }

}  // namespace unisono::impl
