#include "bootstrap/launchers/pmi_relay.h"

#include <unistd.h>

#include <array>
#include <memory>

#include "base/bytes.h"
#include "os/process.h"
#include "os/socket.h"

namespace unisono::impl {
namespace {

class PmiRelay {
 public:
  PmiRelay(Socket program, Socket launcher, Log log)
      : program_{std::move(program)}, launcher_{std::move(launcher)}, log_(log) {}

  void run() {
    while (!program_.socket.closed() && !launcher_.socket.closed()) {
      std::array interests{program_.interest(), launcher_.interest()};
      wait_for_any(interests, 1h);
      request_ += program_.receive();
      hear_program();
      program_.unsent += launcher_.receive();
      program_.flush();
      launcher_.flush();
    }
  }

 private:
  struct Side {
    [[nodiscard]] pollfd interest() const { return socket.interest(!unsent.empty()); }
    void flush() { unsent.erase(0, unsent.empty() ? 0 : socket.send(unsent)); }
    std::string receive() {
      std::string bytes(4 * kKiB, '\0');
      bytes.resize(socket.receive(bytes.data(), bytes.size()));
      return bytes;
    }

    Socket socket;
    std::string unsent;
  };

  void hear_program() {
    for (size_t end = 0; (end = request_.find('\n')) != std::string::npos; request_.erase(0, end + 1)) {
      const std::string_view line(request_.data(), end + 1);
      if (!line.starts_with("cmd=init ")) {
        launcher_.unsent += line;
        continue;
      }
      const bool is_version_1 = line.find("pmi_version=1") != std::string_view::npos;
      if (!is_version_1) log_.warn("MPI_Init asks for PMI-2, but the launcher has been told PMI-1. {}", kPmiAdvice);
      program_.unsent +=
          fmt::format("cmd=response_to_init rc={} pmi_version=1 pmi_subversion=1\n", is_version_1 ? 0 : -1);
    }
  }

  Side program_;
  Side launcher_;
  std::string request_;
  Log log_;
};

}  // namespace

void relay_pmi(int descriptor, Log log) {
  std::array ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_system("open a local socket");
  const Descriptor inner([&] { return ends[0]; });
  const Descriptor outer([&] { return ends[1]; });
  Socket program = Socket::duplicate(inner.get());
  Socket launcher = Socket::duplicate(descriptor);
  if (!program || !launcher) fail_system("open a local socket", EMFILE);
  start_thread("unisono-pmi", [relay = std::make_shared<PmiRelay>(std::move(program), std::move(launcher), log)] {
    try {
      relay->run();
    } catch (...) {  // NOLINT(bugprone-empty-catch): both ends see the hang-up.
    }
  }).detach();
  dup2(outer.get(), descriptor);
}

}  // namespace unisono::impl
