#include "runtime/context.h"

#include <pthread.h>

#include "os/process.h"

namespace unisono::impl {

std::shared_ptr<Context> Context::of_this_thread() {
  using Contexts = WeakCache<uint64_t, Context>;
  // Never destroyed: communicators may outlive static objects. A child leaves its parent's alone, since it has neither
  // their threads nor any say in the state of their locks.
  static Contexts* contexts = [] {
    pthread_atfork(nullptr, nullptr, [] { contexts = new Contexts; });
    return new Contexts;
  }();
  return contexts->find_or_make(network_identity(), [] { return std::make_shared<Context>(); });
}

}  // namespace unisono::impl
