// PMIx, as Open MPI's mpirun and `srun --mpi=pmix` offer it.

#include <pmix.h>

#include <atomic>
#include <climits>
#include <cmath>

#include "bootstrap/launchers/launcher.h"
#include "bootstrap/launchers/mpi_library.h"
#include "os/library.h"
#include "os/patience.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

#define UNISONO_PMIX_FUNCTIONS(X) \
  X(PMIx_Commit)                  \
  X(PMIx_Error_string) X(PMIx_Fence_nb) X(PMIx_Finalize) X(PMIx_Get) X(PMIx_Get_version) X(PMIx_Init) X(PMIx_Put)

struct Api {
  UNISONO_PMIX_FUNCTIONS(UNISONO_FUNCTION_MEMBER)
};

const Api& api() {
  static const Api functions = [] {
    const Library library("libpmix.so.2");
    Api found{};
    UNISONO_PMIX_FUNCTIONS(UNISONO_FIND_FUNCTION)
    return found;
  }();
  return functions;
}

void check(pmix_status_t status, const char* action) {
  if (status == PMIX_SUCCESS) return;
  fail(status == PMIX_ERR_TIMEOUT ? UNISONO_TIMED_OUT : UNISONO_SYSTEM_ERROR, "PMIx cannot {}: {}", action,
       api().PMIx_Error_string(status));
}

// PMIx counts its users, so an MPI library that has started is not disturbed.
class PmixSession {
 public:
  PmixSession() { check(api().PMIx_Init(&self_, nullptr, 0), "reach the launcher"); }
  PmixSession(const PmixSession&) = delete;
  PmixSession& operator=(const PmixSession&) = delete;
  ~PmixSession() {
    if (process_ == process_identity()) finalize_(nullptr, 0);
  }

  [[nodiscard]] int rank() const { return int(self_.rank); }

  [[nodiscard]] std::shared_ptr<pmix_value_t> get(pmix_rank_t owner, const char* key, pmix_data_type_t type) const {
    pmix_proc_t process = self_;
    process.rank = owner;
    pmix_value_t* value = nullptr;
    check(api().PMIx_Get(&process, key, nullptr, 0, &value), "get a value");
    const std::shared_ptr<pmix_value_t> owned(value, [](pmix_value_t* unused) {
      if (unused->type == PMIX_BYTE_OBJECT) std::free(unused->data.bo.bytes);
      std::free(unused);
    });
    if (value->type != type) check(PMIX_ERR_TYPE_MISMATCH, "get a value");
    return owned;
  }

 private:
  pmix_proc_t self_{};
  uint64_t process_ = process_identity();
  decltype(Api::PMIx_Finalize) finalize_ = api().PMIx_Finalize;
};

// Older versions of PMIx do not start well twice, so a session lasts until exit. But Open MPI 5 cannot start while one
// is open. The program may load it later, if that is its launcher.
std::shared_ptr<const PmixSession> open_session(const Environment& environment) {
  if (has_open_mpi_5() ||
      (environment.contains("PRTE_LAUNCHED") && !std::string_view(api().PMIx_Get_version()).starts_with("OpenPMIx 4")))
    return std::make_shared<const PmixSession>();
  static const auto lasting = std::make_shared<const PmixSession>();
  return lasting;
}

pmix_info_t directive(std::string_view key, const pmix_value_t& value) {
  pmix_info_t info{};
  key.copy(info.key, PMIX_MAX_KEYLEN);
  info.value = value;
  return info;
}

class Pmix final : public Noticeboard {
 public:
  Pmix(const Environment& environment, const Patience& patience)
      : session_(open_session(environment)), patience_(patience) {
    rank = session_->rank();
    size = int(session_->get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32)->data.uint32);
    local_size = int(session_->get(PMIX_RANK_WILDCARD, PMIX_LOCAL_SIZE, PMIX_UINT32)->data.uint32);
  }

  void post(const std::string& notice) override {
    static std::atomic<int> bootstraps = 0;
    pmix_key_t key{};
    fmt::format_to(key, "unisono.{}", bootstraps++);
    pmix_value_t value{.type = PMIX_BYTE_OBJECT, .data = {.bo = {const_cast<char*>(notice.data()), notice.size()}}};
    if (rank == 0) check(api().PMIx_Put(PMIX_GLOBAL, key, &value), "store a value");
    check(api().PMIx_Commit(), "store a value");
    fence();
    const std::shared_ptr<pmix_value_t> found = session_->get(0, key, PMIX_BYTE_OBJECT);
    notice_.assign(found->data.bo.bytes, found->data.bo.size);
    session_.reset();
  }

  std::string read() override { return notice_; }

 private:
  // The launcher enforces the timeout. PMIx keeps the directives and the result until it is done, which after an
  // interruption is later than this returns.
  void fence() const {
    struct Fence {
      std::array<pmix_info_t, 2> directives;
      std::atomic<bool> is_over = false;
      pmix_status_t status = PMIX_SUCCESS;
    };
    const int seconds = int(std::ceil(std::min<double>(patience_.timeout.count(), INT_MAX / 2.0)));
    const auto state = std::make_shared<Fence>();
    state->directives = {directive(PMIX_COLLECT_DATA, {.type = PMIX_BOOL, .data = {.flag = true}}),
                         directive(PMIX_TIMEOUT, {.type = PMIX_INT, .data = {.integer = seconds}})};
    const auto finish = [](pmix_status_t status, void* data) {
      const std::unique_ptr<std::shared_ptr<Fence>> kept(static_cast<std::shared_ptr<Fence>*>(data));
      (*kept)->status = status;
      (*kept)->is_over = true;
    };
    auto kept = std::make_unique<std::shared_ptr<Fence>>(state);
    const pmix_status_t begun =
        api().PMIx_Fence_nb(nullptr, 0, state->directives.data(), state->directives.size(), finish, kept.get());
    if (begun == PMIX_OPERATION_SUCCEEDED) return;
    check(begun, "wait for the other ranks");
    std::ignore = kept.release();
    for (const Stopwatch stopwatch; !state->is_over; patience_.pause_after(stopwatch.elapsed())) {
      if (stopwatch.elapsed() > patience_.timeout + 2s) check(PMIX_ERR_TIMEOUT, "wait for the other ranks");
    }
    if (state->status != PMIX_OPERATION_SUCCEEDED) check(state->status, "wait for the other ranks");
  }

  std::shared_ptr<const PmixSession> session_;
  Patience patience_;
  std::string notice_;
};

}  // namespace

std::unique_ptr<Noticeboard> join_pmix(const Environment& environment, const Settings& settings) {
  return std::make_unique<Pmix>(environment, Patience(settings));
}

std::string describe_pmix() {
  try {
    return api().PMIx_Get_version();
  } catch (const Error& error) {
    return fmt::format("not found ({})", error.what());
  }
}

}  // namespace unisono::impl
