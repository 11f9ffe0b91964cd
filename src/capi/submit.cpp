#include "capi/submit.h"

namespace unisono::impl {
namespace {

[[gnu::noinline]] void submit_in_full(unisono_comm* comm, const Arguments& arguments, const unisono_options& options) {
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
    communicator.defer(call, *group);
  } else if (is_blocking(options)) {
    communicator.run(call);
  } else {
    const auto request = std::make_shared<Request>();
    communicator.defer(call, *request);
    launch(request, options);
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
    if (options != nullptr || !is_builtin(arguments.op) || arguments.tag < 0 || open_group() != nullptr) {
      return submit_in_full(comm, arguments, read_options(options));
    }
    Communicator& communicator = communicator_of(comm);
    Call call(arguments);
    call.timeout = communicator.settings().timeout;
    communicator.run(call);
  });
}

}  // namespace unisono::impl
