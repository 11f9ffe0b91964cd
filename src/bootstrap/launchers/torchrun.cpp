// torchrun's agent keeps a key-value store on MASTER_PORT. This speaks just enough of its protocol (PyTorch 2.2 and
// later).

#include <atomic>

#include "base/bytes.h"
#include "base/text.h"
#include "bootstrap/launchers/connection.h"
#include "bootstrap/launchers/launcher.h"

namespace unisono::impl {
namespace {

enum class Query : uint8_t { validate = 0, set = 1, get = 3, check = 5 };
constexpr uint32_t kMagicNumber = 0x3C85F7CE;
constexpr char kKeyIsThere = 0;

std::string with_length(const std::string& text) { return pack(uint64_t{text.size()}) + text; }

class Torchrun final : public JobLauncher {
 public:
  Torchrun(const Environment& environment, const Settings& settings)
      : addresses_(Address::resolve(environment.at("MASTER_ADDR"), launcher_number(environment, "MASTER_PORT"))),
        patience_(settings) {
    rank = launcher_number(environment, "RANK");
    size = launcher_number(environment, "WORLD_SIZE");
    local_size = launcher_number(environment, "LOCAL_WORLD_SIZE");
    // The store outlives restarts, and serves every communicator of the job.
    static std::atomic<int> bootstraps = 0;
    key_ = with_length(
        fmt::format("/unisono/{}/{}", launcher_number(environment, "TORCHELASTIC_RESTART_COUNT"), bootstraps++));
  }

  std::string share(const std::string& id) override {
    LauncherConnection store = connect();
    if (rank == 0) store.write(pack(Query::set) + key_ + with_length(id));
    while (!has_key(store)) {
      if (store.elapsed() >= patience_.timeout)
        fail(UNISONO_TIMED_OUT, "set-up has waited {:.3g} s for rank 0", store.elapsed().count());
      patience_.pause_after(store.elapsed());
    }
    store.write(pack(Query::get) + key_);
    return store.read(std::min<size_t>(Reader(store.read(sizeof(uint64_t))).take<uint64_t>(), sizeof(unisono_id)));
  }

 private:
  bool has_key(LauncherConnection& store) const {
    store.write(pack(Query::check, uint64_t{1}) + key_);
    return store.read(1).front() == kKeyIsThere;
  }

  [[nodiscard]] LauncherConnection connect() const {
    for (size_t next = 0;;) {
      try {
        LauncherConnection store(Socket::connect(addresses_[next++]), "torchrun's store at MASTER_ADDR", patience_);
        store.write(pack(Query::validate, kMagicNumber));
        return store;
      } catch (const Error& error) {
        if (next == addresses_.size() || error.status() == UNISONO_ABORTED) throw;
      }
    }
  }

  std::vector<Address> addresses_;
  Patience patience_;
  std::string key_;
};

}  // namespace

std::unique_ptr<JobLauncher> join_torchrun(const Environment& environment, const Settings& settings) {
  return std::make_unique<Torchrun>(environment, settings);
}

}  // namespace unisono::impl
