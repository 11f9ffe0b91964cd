#include "bootstrap/launchers/launcher.h"

namespace unisono::impl {

std::unique_ptr<Noticeboard> join_pmix(const Environment& /*environment*/, const Settings& /*settings*/) {
  fail(UNISONO_UNSUPPORTED,
       "the launcher speaks PMIx, but this Unisono was built without it. Install its headers and build again.");
}

std::string describe_pmix() { return "not built in"; }

}  // namespace unisono::impl
