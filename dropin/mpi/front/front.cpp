// The library that is preloaded. It finds out which MPI the program has, loads the build for that one, and forwards
// each call to it. It needs only libc, since it also gets into launchers, shells and programs with another libstdc++.
//
// It takes the PMPI_ names too. Fortran bindings and profilers call those, and a collective must take the same way on
// every rank, as must the start and the end of a request.

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <strings.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// These are Open MPI's. MPICH's handles are ints, which pass through the same registers and stack slots unharmed.
// NOLINTBEGIN(readability-identifier-naming, modernize-use-using)
typedef struct ompi_communicator_t* MPI_Comm;
typedef struct ompi_datatype_t* MPI_Datatype;
typedef struct ompi_info_t* MPI_Info;
typedef struct ompi_message_t* MPI_Message;
typedef struct ompi_op_t* MPI_Op;
typedef struct ompi_request_t* MPI_Request;
typedef struct ompi_status_public_t MPI_Status;
typedef struct ompi_win_t* MPI_Win;
typedef long long MPI_Count;
typedef long MPI_Aint;
// NOLINTEND(readability-identifier-naming, modernize-use-using)
static_assert(sizeof(void*) == sizeof(MPI_Count));

#include "mpi/functions.h"

namespace {

using Path = std::array<char, PATH_MAX>;

decltype(&unisono_mpi_find) find_in_build = nullptr;

Dl_info place_of(const void* address) {
  Dl_info place{};
  dladdr(address, &place);
  return place;
}

// Returns whether there are that many. The loader must not be entered while its list is being walked.
bool name_library(int index, Path& name) {
  struct Search {
    int left;
    Path& name;
  } search{index, name};
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* context) {
    Search& state = *static_cast<Search*>(context);
    if (state.left-- != 0) return 0;
    std::snprintf(state.name.data(), state.name.size(), "%s", library->dlpi_name);
    return 1;
  };
  return dl_iterate_phdr(visit, &search) != 0;
}

// Python's modules, and other plug-ins, keep their MPI out of the global scope.
void* find_anywhere(const char* symbol) {
  if (void* const next = dlsym(RTLD_NEXT, symbol)) return next;
  Path name{};
  for (int index = 1; name_library(index, name); ++index) {
    void* const library = dlopen(name.data(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* const found = dlsym(library, symbol);
    dlclose(library);
    if (found != nullptr && place_of(found).dli_fbase != place_of(&find_in_build).dli_fbase) return found;
  }
  return nullptr;
}

void* find_next(const char* symbol) {
  void* const found = dlsym(RTLD_NEXT, symbol);
  dlerror();  // NOLINT(concurrency-mt-unsafe): per thread. The program must not take a miss of ours for its own.
  return found;
}

void warn_of_missing_build(const char* mpi, const char* reason) {
  const char* const log = std::getenv("UNISONO_LOG");  // NOLINT(concurrency-mt-unsafe)
  if (log != nullptr && strcasecmp(log, "off") == 0) return;
  std::fprintf(stderr, "unisono: warning: the drop-in's build for %s is missing, so the program runs without it: %s\n",
               mpi, reason);
}

void load_build() {
  // The stubs with which serial programs do without an MPI have no profiling interface.
  const void* const landmark = find_anywhere("PMPI_Comm_rank");
  if (landmark == nullptr) return;
  const char* const file = place_of(landmark).dli_fname;
  // The builds name no MPI library, since those of one ABI have many names. They find it in the global scope.
  void* const mpi = dlopen(file, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
  const bool is_open_mpi = dlsym(mpi, "ompi_mpi_comm_world") != nullptr;
  if ((!is_open_mpi && dlsym(mpi, "MPIR_Dup_fn") == nullptr) || std::strstr(file, "libmpi_abi.") != nullptr)
    return warn_of_missing_build(file, "there are builds only for the ABIs of Open MPI and MPICH");

  Path own{};
  Path path{};
  if (realpath(place_of(&find_in_build).dli_fname, own.data()) == nullptr) return;
  std::snprintf(path.data(), path.size(), "%.*s/unisono-mpi/%s.so", int(std::strrchr(own.data(), '/') - own.data()),
                own.data(), is_open_mpi ? "openmpi" : "mpich");
  void* const build = dlopen(path.data(), RTLD_LAZY | RTLD_LOCAL);
  if (build == nullptr)  // NOLINTNEXTLINE(concurrency-mt-unsafe): per thread.
    return warn_of_missing_build(is_open_mpi ? "Open MPI" : "MPICH and Intel MPI", dlerror());
  reinterpret_cast<decltype(&unisono_mpi_connect)>(dlsym(build, "unisono_mpi_connect"))(find_next);
  find_in_build = reinterpret_cast<decltype(find_in_build)>(dlsym(build, "unisono_mpi_find"));
}

int refuse() {
  std::fputs("unisono: the program has called a function that its MPI lacks\n", stderr);
  return 1;
}

[[gnu::noinline]] void* resolve(std::atomic<void*>& target, const char* symbol, const char* name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_build);
  void* found = find_in_build != nullptr ? find_in_build(name) : nullptr;
  if (found == nullptr) found = find_anywhere(symbol);
  target = found;
  return found != nullptr ? found : reinterpret_cast<void*>(refuse);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FORWARD(symbol, name, parameters, arguments)                     \
  extern "C" int symbol parameters {                                     \
    static std::atomic<void*> target;                                    \
    void* function = target.load(std::memory_order_acquire);             \
    if (function == nullptr) function = resolve(target, #symbol, #name); \
    return reinterpret_cast<decltype(&symbol)>(function) arguments;      \
  }
#define STANDARD(name, parameters, arguments) \
  FORWARD(MPI_##name, name, parameters, arguments) FORWARD(PMPI_##name, name, parameters, arguments)
#define EXTENSION(name, parameters, arguments) \
  FORWARD(MPIX_##name, name, parameters, arguments) FORWARD(PMPIX_##name, name, parameters, arguments)
// NOLINTEND(bugprone-macro-parentheses)

ALL_FUNCTIONS(STANDARD)
// Open MPI 4's names for the persistent collectives.
INT_COLLECTIVES(PERSISTENT_FORM, EXTENSION)
