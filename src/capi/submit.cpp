#include "capi/submit.h"

namespace unisono::impl {
namespace {

// What is left open plays no part in the checks, so the call is checked as a receive from the rank itself.
void defer(Communicator& communicator, Call& call, const Receipt* receipt, Request& request) {
  if (receipt == nullptr) return communicator.defer(call, request);
  const bool is_from_any = is_from_any_source(call);
  if ((is_from_any || receipt->received != nullptr) && is_type(call.type) && wants_gpu(call)) {
    fail(UNISONO_UNSUPPORTED, "a receive {} needs a buffer in host memory, and takes no stream",
         is_from_any ? "from any source" : "of a message that may be shorter");
  }
  if (is_from_any) call.peer = communicator.rank();
  communicator.defer(call, request);
  request.set_receipt(*receipt);
}

// Nothing but the status tells of the end of such a call, so it may be over before it returns.
bool is_plain_nonblocking_send(const Call& call, const unisono_options& options) {
  return call.collective == Collective::send && options.callback == nullptr && options.persistent == 0 &&
         call.stream == nullptr;
}

// The C++ header passes options to every call.
bool changes_nothing(const unisono_options* options) {
  return options == nullptr ||
         (options->size == sizeof *options && is_blocking(*options) && options->stream == nullptr &&
          options->timeout == 0 && options->memory == UNISONO_MEMORY_DETECT);
}

[[gnu::noinline]] void submit_in_full(unisono_comm* comm, const Arguments& arguments, const unisono_options& options,
                                      const Receipt* receipt = nullptr) {
  if (options.request != nullptr) *options.request = nullptr;
  Communicator& communicator = communicator_of(comm);
  Call call(arguments);
  call.timeout = communicator.settings().timeout;
  apply_options(options, call);
  if (call.tag < 0) fail(UNISONO_INVALID_ARGUMENT, "the tag is {}, but must be 0 or more", call.tag);
  CustomOp custom;
  if (!is_builtin(call.op)) resolve_op(call, custom);

  if (Request* const group = open_group()) {
    if (!is_blocking(options))
      fail(UNISONO_INVALID_ARGUMENT, "inside a group, give the request or callback to unisono_group_end");
    defer(communicator, call, receipt, *group);
  } else if (is_blocking(options) && receipt == nullptr) {
    communicator.run(call);
  } else if (is_plain_nonblocking_send(call, options) && communicator.send_at_once(call)) {
    *options.request = complete_request();
  } else {
    std::shared_ptr request = empty_request();
    defer(communicator, call, receipt, *request);
    if (!is_blocking(options)) request->set_single();
    launch(std::move(request), options);
  }
}

}  // namespace

void apply_options(const unisono_options& options, Call& call) {
  if (unsigned(options.memory) > UNISONO_MEMORY_CUDA)
    fail(UNISONO_INVALID_ARGUMENT, "{} is not a unisono_memory", int(options.memory));
  if (options.memory == UNISONO_MEMORY_HOST && options.stream != nullptr) {
    fail(UNISONO_UNSUPPORTED, "a call with a stream runs on the GPU, so it cannot have UNISONO_MEMORY_HOST");
  }
  call.stream = options.stream;
  call.timeout = read_timeout(options.timeout, call.timeout);
  call.has_own_timeout = options.timeout != 0;
  call.memory = options.memory;
}

unisono_status submit(const char* function, unisono_comm* comm, const Arguments& arguments,
                      const unisono_options* options) {
  return guarded(function, [&] {
    if (!changes_nothing(options) || !is_builtin(arguments.op) || arguments.tag < 0 || open_group() != nullptr) {
      return submit_in_full(comm, arguments, read_options(options));
    }
    Communicator& communicator = communicator_of(comm);
    Call call(arguments);
    call.timeout = communicator.settings().timeout;
    communicator.run(call);
  });
}

unisono_status submit_receive(const char* function, unisono_comm* comm, const Arguments& arguments,
                              const Receipt& receipt, const unisono_options* options) {
  return guarded(function, [&] { submit_in_full(comm, arguments, read_options(options), &receipt); });
}

}  // namespace unisono::impl
