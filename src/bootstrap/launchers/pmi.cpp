// PMI-1, as MPICH's and Intel's mpiexec and `srun --mpi=pmi2` offer it: lines of text on an inherited socket. The
// program's MPI library may use the same socket before and after us.

#include <fmt/format.h>
#include <sys/stat.h>

#include <atomic>

#include "base/text.h"
#include "bootstrap/launchers/connection.h"
#include "bootstrap/launchers/launcher.h"
#include "bootstrap/launchers/mpi_library.h"
#include "bootstrap/launchers/pmi_relay.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

std::string field(const std::string& line, const std::string& name) {
  for (const std::string_view word : split(line, " ")) {
    if (word.starts_with(name + '=')) return std::string(word.substr(name.size() + 1));
  }
  return {};
}

std::string request(LauncherConnection& launcher, const std::string& command) {
  constexpr size_t kLongestLine = 4096;
  launcher.write("cmd=" + command + '\n');
  std::string line;
  while (!line.ends_with('\n') && line.size() < kLongestLine) line += launcher.read(1);
  if (const std::string code = field(line, "rc"); !code.empty() && code != "0") {
    fail(UNISONO_SYSTEM_ERROR, "the launcher refused a PMI request: {}", quote(trim(line)));
  }
  return line;
}

ino_t identify(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

// The launcher takes an exit without "finalize" for a crash, and closes the socket after one. So that waits until exit,
// and is left out if MPI_Finalize has closed the socket. If MPI came first, both "init" and "finalize" are its
// business.
class PmiSession {
 public:
  PmiSession(int descriptor, bool may_init_twice, const Patience& patience, Log log)
      : descriptor_(descriptor), socket_(identify(descriptor)), is_ours_(!mpi_has_started()) {
    if (!may_init_twice && mpi_speaks_pmi2())
      fail(UNISONO_UNSUPPORTED, "MPI speaks PMI-2 to the launcher. {}", kPmiAdvice);
    // These wait for no other rank.
    LauncherConnection launcher = talk(Patience(std::min<Seconds>(patience.timeout, 30s), patience.idle));
    try {
      if (is_ours_) request(launcher, "init pmi_version=1 pmi_subversion=1");
      store_ = field(request(launcher, "get_my_kvsname"), "kvsname");
    } catch (const Error& error) {
      if (error.status() != UNISONO_TIMED_OUT) throw;
      fail(error.status(), "the launcher does not answer at PMI_FD, perhaps because MPI has used it. {}", kPmiAdvice);
    }
    if (!is_ours_ || may_init_twice) return;
    relay_pmi(descriptor, log);
    socket_ = identify(descriptor);
  }
  PmiSession(const PmiSession&) = delete;
  PmiSession& operator=(const PmiSession&) = delete;

  ~PmiSession() {
    if (!is_ours_ || process_ != process_identity()) return;
    try {
      LauncherConnection launcher = talk(Patience(2s));
      request(launcher, "finalize");
    } catch (...) {  // NOLINT(bugprone-empty-catch): the process is ending.
    }
  }

  [[nodiscard]] LauncherConnection talk(const Patience& patience) const {
    if (socket_ == 0 || identify(descriptor_) != socket_) {
      fail(UNISONO_INVALID_SETTING, "PMI_FD={} is not open. Create the communicator before MPI_Finalize.", descriptor_);
    }
    return {Socket::duplicate(descriptor_), "the launcher", patience};
  }

  [[nodiscard]] const std::string& store() const { return store_; }

 private:
  int descriptor_;
  ino_t socket_;
  bool is_ours_;
  uint64_t process_ = process_identity();
  std::string store_;
};

class Pmi final : public Noticeboard {
 public:
  Pmi(const Environment& environment, const Settings& settings)
      : descriptor_(launcher_number(environment, "PMI_FD")),
        is_hydra_(environment.contains("MPI_LOCALNRANKS")),
        patience_(settings),
        log_level_(settings.log) {
    rank = launcher_number(environment, "PMI_RANK");
    size = launcher_number(environment, "PMI_SIZE");
    if (is_hydra_) local_size = launcher_number(environment, "MPI_LOCALNRANKS");
    if (const auto nodes = environment.find("SLURM_STEP_NUM_NODES");
        nodes != environment.end() && nodes->second == "1" && local_size == 0) {
      local_size = size;
    }
  }

  void post(const std::string& notice) override {
    static const PmiSession session(descriptor_, is_hydra_, patience_, Log(log_level_, rank));
    static std::atomic<int> bootstraps = 0;
    const std::string key = fmt::format("kvsname={} key=unisono-{}", session.store(), bootstraps++);
    LauncherConnection launcher = session.talk(patience_);
    std::string hex;
    for (const char byte : notice) hex += fmt::format("{:02x}", uint8_t(byte));
    if (rank == 0) request(launcher, "put " + key + " value=" + hex);
    request(launcher, "barrier_in");
    hex = field(request(launcher, "get " + key), "value");
    notice_.resize(hex.size() / 2);
    for (size_t i = 0; i < notice_.size(); ++i)
      std::from_chars(&hex[2 * i], &hex[2 * i + 2], reinterpret_cast<uint8_t&>(notice_[i]), 16);
  }

  std::string read() override { return notice_; }

 private:
  int descriptor_;
  bool is_hydra_;  // MPICH's and Intel's launcher.
  Patience patience_;
  LogLevel log_level_;
  std::string notice_;
};

}  // namespace

std::unique_ptr<Noticeboard> join_pmi(const Environment& environment, const Settings& settings) {
  return std::make_unique<Pmi>(environment, settings);
}

}  // namespace unisono::impl
