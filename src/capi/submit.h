// The way from an entry point to a communicator: options, operators, groups and requests.
#pragma once

#include "capi/boundary.h"

namespace unisono::impl {

// Blocks, starts, prepares or notes the call, as its options and this thread's open group say.
unisono_status submit(const char* function, unisono_comm* comm, const Arguments& arguments,
                      const unisono_options* options);

// The same for a receive that leaves its source or its count open, or reports them.
unisono_status submit_receive(const char* function, unisono_comm* comm, const Arguments& arguments,
                              const Receipt& receipt, const unisono_options* options);

void apply_options(const unisono_options& options, Call& call);

// Starts `request`, or hands it to the caller, or both, or runs it to its end.
void launch(std::shared_ptr<Request> request, const unisono_options& options);

// Each thread keeps one request that is as good as new, since making one takes as long as a short call.
std::shared_ptr<Request> empty_request();
void keep_for_reuse(std::shared_ptr<Request> request);

// The handle of a call that was over before it needed a Request.
unisono_request* complete_request();

// Null if this thread has no group open.
Request* open_group();

// If the call's operator is a user's, copies it to `storage` and points the call there.
void resolve_op(Call& call, CustomOp& storage);

inline bool is_blocking(const unisono_options& options) {
  return options.request == nullptr && options.callback == nullptr && options.persistent == 0;
}

}  // namespace unisono::impl
