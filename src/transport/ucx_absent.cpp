#include "base/error.h"
#include "transport/ucx.h"

namespace unisono::impl {

std::unique_ptr<Ucx> Ucx::create(int64_t /*identity*/, const std::string& /*device*/) {
  fail(UNISONO_UNSUPPORTED, "this Unisono was built without UCX. Install its headers and build again.");
}

void Ucx::destroy(std::unique_ptr<Ucx> /*ucx*/, bool /*has_lost_a_peer*/) {}

std::string Ucx::describe() { return "not built in"; }

}  // namespace unisono::impl
