#include "capi/submit.h"

namespace unisono::impl {
namespace {

struct OpenGroups {
  std::shared_ptr<Request> request;
  std::vector<size_t> starts;  // For each level, how many calls came before it.
};

// Every call reads this, so it stands apart from the rest.
thread_local Request* current = nullptr;

// Returns the calls once the outermost group has ended.
std::shared_ptr<Request> leave_group(bool cancel) {
  auto& open = per_thread<OpenGroups>();
  if (open.starts.empty()) fail(UNISONO_INVALID_ARGUMENT, "this thread has no group open");
  if (cancel) open.request->truncate(open.starts.back());
  open.starts.pop_back();
  if (!open.starts.empty()) return nullptr;
  current = nullptr;
  return std::move(open.request);
}

}  // namespace

Request* open_group() { return current; }

}  // namespace unisono::impl

using namespace unisono::impl;

unisono_status unisono_group_begin() {
  return guarded(__func__, [] {
    auto& open = per_thread<OpenGroups>();
    if (!open.request) open.request = empty_request();
    open.starts.push_back(open.request->size());
    current = open.request.get();
  });
}

unisono_status unisono_group_end(const unisono_options* options) {
  return guarded(__func__, [&] {
    std::shared_ptr<Request> request = leave_group(false);
    const unisono_options chosen = read_options(options);
    if (chosen.request != nullptr) *chosen.request = nullptr;
    if (chosen.stream != nullptr || chosen.timeout != 0 || chosen.memory != UNISONO_MEMORY_DETECT) {
      fail(UNISONO_INVALID_ARGUMENT, "a stream, a timeout and the memory belong to each call, not to the group");
    }
    if (!request && !is_blocking(chosen))
      fail(UNISONO_INVALID_ARGUMENT, "only the outermost group takes a request or callback");
    if (!request) return;
    if (is_blocking(chosen) && request->pass_directly()) return keep_for_reuse(std::move(request));
    launch(std::move(request), chosen);
  });
}

unisono_status unisono_group_cancel() {
  return guarded(__func__, [] { leave_group(true); });
}

int unisono_group_depth() { return current != nullptr ? int(per_thread<OpenGroups>().starts.size()) : 0; }
