#include "comm/host_paths.h"

#include "comm/arguments.h"

namespace unisono::impl {

Steps HostPaths::run_within(const Call& whole, Arguments arguments) {
  Call call(arguments);
  if (!is_builtin(call.op)) call.custom = whole.custom;
  admit(call, roster_.rank, roster_.size());
  call.number = whole.number;
  call.whole = &whole;
  co_await run(call);
}

Steps HostPaths::run(const Call& call) {
  busy_ = &choose(call);
  busy_->start(call);
  for (Progress progress = busy_->advance(); progress != Progress::done; progress = busy_->advance()) co_yield progress;
  busy_ = nullptr;
}

}  // namespace unisono::impl
