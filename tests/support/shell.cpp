#include "support/shell.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/job.h"

namespace unisono::testing {

Outcome shell(const std::string& script) {
  const std::string programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  const int status = Child([&] {
                       dup2(fileno(file.get()), STDOUT_FILENO);
                       dup2(fileno(file.get()), STDERR_FILENO);
                       execlp("timeout", "timeout", "-k1", "120", "sh", "-c", ("PATH=$0:$PATH\n" + script).c_str(),
                              programs.c_str(), nullptr);
                       ADD_FAILURE() << "cannot start a shell";
                     }).wait();
  std::ostringstream output;
  output << std::ifstream("/proc/self/fd/" + std::to_string(fileno(file.get()))).rdbuf();
  return {status, output.str()};
}

}  // namespace unisono::testing
