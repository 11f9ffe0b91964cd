#include "mpi/report.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <iomanip>
#include <sstream>
#include <vector>

namespace unisono::dropin {
namespace {

constexpr std::array kVerdictTexts{
    "served",
    "handed down: it was not made between MPI_Init and MPI_Finalize",
    "handed down: not every rank has the drop-in",
    "handed down: the communicator has one rank",
    "handed down: it is on an intercommunicator",
    "handed down: the communicator has ranks of another job",
    "handed down: set-up failed",
    "handed down: it does not block, and came before the communicator's first blocking collective",
    "handed down: it does not block, and hosts are joined by MPI's messages",
    "handed down: the communicator has had too many persistent collectives",
    "handed down: Unisono lacks this type or operator",
    "handed down: Unisono lacks this collective",
    "handed down: an argument is invalid"};
static_assert(kVerdictTexts.size() == size_t(Verdict::bad_argument) + 1);

#define AS_TEXT(name, ...) "MPI_" #name,
constexpr std::array kFunctionNames{COLLECTIVES(AS_TEXT)};

constinit std::array<uint64_t, kFunctionNames.size() * kVerdictTexts.size()> tally{};
constinit int world_rank = 0;

// One write keeps the lines of different ranks apart.
void write_log(const char* label, const std::string& text) {
  if (log_is_off()) return;
  const std::string line = "unisono: rank " + std::to_string(world_rank) + ": " + label + ": " + text + '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

// MPICH keeps a text only for the codes of a new class.
int new_error_code() {
  int error_class = 0;
  int code = MPI_ERR_OTHER;
  if (PMPI_Add_error_class(&error_class) == MPI_SUCCESS) PMPI_Add_error_code(error_class, &code);
  return code;
}

}  // namespace

void warn(const std::string& text) { write_log("warning", text); }

int raise(MPI_Comm comm, const std::exception_ptr& failure) noexcept {
  try {
    std::rethrow_exception(failure);
  } catch (const MpiError& error) {
    if (!error.is_handled) PMPI_Comm_call_errhandler(comm, error.code);
    return error.code;
  } catch (const std::exception& error) {
    // Made only now, since programs count on the numbers of the classes that they add themselves.
    static const int code = new_error_code();
    const std::string text = error.what();
    if (text.size() >= MPI_MAX_ERROR_STRING) write_log("error", text);
    PMPI_Add_error_string(code, text.substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
    PMPI_Comm_call_errhandler(comm, code);
    return code;
  }
}

void begin_report(MPI_Comm comm) {
  require(PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank));
  int is_wanted = log_is_among({"info", "1", "on", "yes", "true", "enable", "enabled"}) ? 1 : 0;
  call_and_yield(underneath.Iallreduce, MPI_IN_PLACE, &is_wanted, 1, MPI_INT, MPI_MAX, comm);
  is_reporting = is_wanted != 0;
}

void add_to_report(Function function, Verdict verdict) {
  if (function == Function::none) return;
  std::atomic_ref(tally.at(size_t(function) * kVerdictTexts.size() + size_t(verdict)))
      .fetch_add(1, std::memory_order_relaxed);
}

void end_report(MPI_Comm comm) {
  if (!is_reporting) return;
  std::vector<uint64_t> sums(tally.size());
  int rank = 0;
  require(PMPI_Comm_rank(comm, &rank));
  require(underneath.Reduce(tally.data(), sums.data(), int(sums.size()), MPI_UINT64_T, MPI_SUM, 0, comm));
  if (rank != 0) return;
  uint64_t all = 0;
  uint64_t served = 0;
  std::ostringstream table;
  for (size_t cell = 0; cell < sums.size(); ++cell) {
    if (sums[cell] == 0) continue;
    const size_t verdict = cell % kVerdictTexts.size();
    all += sums[cell];
    served += Verdict(verdict) == Verdict::served ? sums[cell] : 0;
    table << "\n  " << std::left << std::setw(32) << kFunctionNames.at(cell / kVerdictTexts.size()) << std::right
          << std::setw(10) << sums[cell] << "  " << kVerdictTexts.at(verdict);
  }
  write_log("info", "served " + std::to_string(served) + " of " + std::to_string(all) + " MPI collectives, counting " +
                        (comm == MPI_COMM_SELF ? "this rank" : "all ranks") + table.str());
}

}  // namespace unisono::dropin
