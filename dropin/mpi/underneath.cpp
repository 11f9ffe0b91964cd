#include "mpi/underneath.h"

#include <array>
#include <string>

namespace unisono::dropin {
namespace {

template <class Function>
void find_own(void* (*find)(const char*), Function*& function, const char* name) {
  for (const std::string prefix : {"PMPI_", "PMPIX_", "MPIX_"}) {
    if (function == nullptr) function = reinterpret_cast<Function*>(find((prefix + name).c_str()));
  }
}

struct NamedEntry {
  std::string_view name;
  void* function;
};

void* find_among(std::initializer_list<NamedEntry> entries, std::string_view name) {
  for (const NamedEntry& one : entries) {
    if (one.name == name) return one.function;
  }
  return nullptr;
}

}  // namespace
}  // namespace unisono::dropin

using namespace unisono::dropin;

#define FIND_OWN(name, ...) find_own(find_underneath, underneath.name, #name);
#define AS_NAMED_ENTRY(name, ...) {#name, reinterpret_cast<void*>(entry::name)},

void unisono_mpi_connect(void* (*find_underneath)(const char* symbol)) {
  ALL_FUNCTIONS(FIND_OWN)
  FIND_OWN(Type_get_envelope_c, )
  FIND_OWN(Query_cuda_support, )
}

void* unisono_mpi_find(const char* name) {
  if (void* const function = find_among({MESSAGES(AS_NAMED_ENTRY)}, name))
    return messages_need_staging() ? function : nullptr;
  return find_among({ALL_BUT_MESSAGES(AS_NAMED_ENTRY)}, name);
}
