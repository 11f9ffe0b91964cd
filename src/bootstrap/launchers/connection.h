#pragma once

#include "base/error.h"
#include "os/patience.h"
#include "os/socket.h"

namespace unisono::impl {

// Blocking reads and writes on a launcher's socket, within one time limit.
class LauncherConnection {
 public:
  LauncherConnection(Socket socket, const char* partner, const Patience& patience)
      : socket_(std::move(socket)), partner_(partner), patience_(patience) {}

  void write(std::string_view bytes) {
    for (bytes.remove_prefix(socket_.send(bytes)); !bytes.empty(); bytes.remove_prefix(socket_.send(bytes))) wait(true);
  }

  std::string read(size_t count) {
    std::string bytes(count, '\0');
    for (size_t done = 0; (done += socket_.receive(&bytes[done], count - done)) < count;) wait(false);
    return bytes;
  }

  [[nodiscard]] Seconds elapsed() const { return stopwatch_.elapsed(); }

 private:
  void wait(bool writing) {
    if (socket_.closed()) fail(UNISONO_SYSTEM_ERROR, "cannot talk to {}: {}", partner_, socket_.why_closed());
    if (elapsed() >= patience_.timeout)
      fail(UNISONO_TIMED_OUT, "set-up has waited {:.3g} s for {}, or for a rank", elapsed().count(), partner_);
    patience_.pause(socket_.interest(writing));
  }

  Socket socket_;
  const char* partner_;
  Patience patience_;
  Stopwatch stopwatch_;
};

}  // namespace unisono::impl
