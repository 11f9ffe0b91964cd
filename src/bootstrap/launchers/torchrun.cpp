// torchrun's agent keeps a key-value store on MASTER_PORT. This speaks just enough of its protocol (PyTorch 2.2 and
// later).

#include <atomic>

#include "base/bytes.h"
#include "base/text.h"
#include "bootstrap/host_lookup.h"
#include "bootstrap/launchers/connection.h"
#include "bootstrap/launchers/launcher.h"

namespace unisono::impl {
namespace {

enum class Query : uint8_t { validate = 0, set = 1, get = 3, check = 5 };
constexpr uint32_t kMagicNumber = 0x3C85F7CE;
constexpr char kKeyIsThere = 0;

std::string with_length(const std::string& text) { return pack(uint64_t{text.size()}) + text; }

// A refusal shows as soon as a byte is asked for. The store never speaks first.
std::string try_to_connect(Socket& socket, Seconds limit, const Patience& patience) {
  for (const Stopwatch stopwatch; !socket.established(); patience.pause(socket.interest(true))) {
    char unused = 0;
    socket.receive(&unused, 1);
    if (socket.closed()) return socket.why_closed();
    if (stopwatch.elapsed() >= limit) return "no answer";
  }
  return {};
}

// The store was there before the ranks were started, so a refusal at every address is final.
Socket connect_to_store(HostLookup host, const Patience& patience) {
  host.wait(patience);
  for (const Stopwatch stopwatch;; host.advance()) {
    std::string problems = host.addresses().empty() ? "\n  " + host.problem() : "";
    bool is_refused = !host.addresses().empty();
    const Seconds limit = std::min<Seconds>(500ms + stopwatch.elapsed(), 4s);
    for (const Address& address : host.addresses()) {
      Socket socket = Socket::connect(address);
      const std::string problem = try_to_connect(socket, limit, patience);
      if (problem.empty()) return socket;
      problems += fmt::format("\n  {}: {}", address.to_string(), problem);
      is_refused &= socket.error() == ECONNREFUSED;
    }
    if (is_refused || stopwatch.elapsed() >= patience.timeout)
      fail(is_refused ? UNISONO_SYSTEM_ERROR : UNISONO_TIMED_OUT, "cannot talk to torchrun's store at MASTER_ADDR{}",
           problems);
    patience.pause_after(stopwatch.elapsed());
  }
}

class Torchrun final : public Noticeboard {
 public:
  Torchrun(const Environment& environment, const Settings& settings)
      : host_(environment.at("MASTER_ADDR"), launcher_number(environment, "MASTER_PORT")), patience_(settings) {
    name = "torchrun's store";
    rank = launcher_number(environment, "RANK");
    size = launcher_number(environment, "WORLD_SIZE");
    local_size = launcher_number(environment, "LOCAL_WORLD_SIZE");
    outlives_ranks = true;
    outlives_failure = launcher_text(environment, "TORCHELASTIC_MAX_RESTARTS") != "0";
    // The store serves every communicator of the job, and may serve other jobs.
    static std::atomic<int> bootstraps = 0;
    key_ = with_length(fmt::format("/unisono/{}/{}", launcher_text(environment, "TORCHELASTIC_RUN_ID"), bootstraps++));
  }

  void post(const std::string& notice) override {
    if (rank != 0) return;
    store().write(pack(Query::set) + key_ + with_length(notice));
    read();  // Shows that it has arrived, before the connection is closed.
  }

  std::string read() override {
    store().write(pack(Query::check, uint64_t{1}) + key_);
    if (store().read(1).front() != kKeyIsThere) return {};
    store().write(pack(Query::get) + key_);
    const auto length = Reader(store().read(sizeof(uint64_t))).take<uint64_t>();
    if (length > kKiB) fail(UNISONO_SYSTEM_ERROR, "what listens at MASTER_ADDR is not torchrun's store");
    return store().read(length);
  }

 private:
  LauncherConnection& store() {
    if (store_) return *store_;
    // Rank 0's absence is the likelier cause of a timeout, so that one should come first.
    LauncherConnection& store =
        store_.emplace(connect_to_store(host_, patience_), name, Patience(patience_.timeout + 2s, patience_.idle));
    store.write(pack(Query::validate, kMagicNumber));
    return store;
  }

  HostLookup host_;
  Patience patience_;
  std::string key_;
  std::optional<LauncherConnection> store_;
};

}  // namespace

std::unique_ptr<Noticeboard> join_torchrun(const Environment& environment, const Settings& settings) {
  return std::make_unique<Torchrun>(environment, settings);
}

}  // namespace unisono::impl
