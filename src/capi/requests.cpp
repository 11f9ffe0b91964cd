#include "capi/drop_ins.h"
#include "capi/submit.h"

struct unisono_request {                            // NOLINT(readability-identifier-naming): the C name.
  std::shared_ptr<unisono::impl::Request> request;  // None if the call was over at once.
  bool persistent;
};

namespace unisono::impl {
namespace {

unisono_status status_of(const std::optional<Error>& error) {
  return guarded("callback", [&] {
    if (error) throw Error(*error);
  });
}

// A copy, since a callback may destroy the handle.
std::shared_ptr<Request> request_of(unisono_request* handle) { return required(handle, "the request").request; }

std::shared_ptr<Request>& spare_request() { return per_thread<std::shared_ptr<Request>, struct SpareRequest>(); }

}  // namespace

std::shared_ptr<Request> empty_request() {
  std::shared_ptr<Request>& spare = spare_request();
  return spare && !spare->is_inherited() ? std::move(spare) : std::make_shared<Request>();
}

void keep_for_reuse(std::shared_ptr<Request> request) { spare_request() = std::move(request); }

unisono_request* complete_request() { return new unisono_request{nullptr, false}; }

void launch(std::shared_ptr<Request> request, const unisono_options& options) {
  if (is_blocking(options)) return request->start_and_wait();
  if (options.persistent != 0 && options.request == nullptr)
    fail(UNISONO_INVALID_ARGUMENT, "a persistent call needs options.request");
  if (request->follows_thread()) {
    fail(UNISONO_UNSUPPORTED, "a call on cudaStreamPerThread takes no request or callback. Give it another stream.");
  }
  if (options.callback != nullptr) {
    request->set_callback([callback = options.callback, context = options.context](const std::optional<Error>& error) {
      callback(status_of(error), context);
    });
  }
  if (options.request == nullptr) request->count_as_awaited();
  // Only a callback could look at the handle before the start has returned.
  const bool may_be_over = options.persistent == 0 && options.callback == nullptr;
  if (options.request != nullptr)
    *options.request = new unisono_request{may_be_over ? nullptr : request, options.persistent != 0};
  try {
    if (options.persistent == 0 && request->start()) {
      request->clear();
      return keep_for_reuse(std::move(request));
    }
    if (may_be_over) (*options.request)->request = std::move(request);
  } catch (...) {
    if (options.request != nullptr) delete std::exchange(*options.request, nullptr);
    throw;
  }
}

}  // namespace unisono::impl

using namespace unisono::impl;

unisono_status unisono_request_start(unisono_request* request) {
  return guarded(__func__, [&] {
    if (!required(request, "the request").persistent) fail(UNISONO_INVALID_ARGUMENT, "the request is not persistent");
    request_of(request)->start();
  });
}

unisono_status unisono_request_test(unisono_request* request, int* complete) {
  return guarded(__func__, [&] {
    required(complete, "complete") = 1;  // Stays so if the request has failed.
    if (const std::shared_ptr<Request> own = request_of(request)) *complete = own->test() ? 1 : 0;
  });
}

int unisono_private_was_over_at_once(const unisono_request* request) { return request->request ? 0 : 1; }

unisono_status unisono_request_wait(unisono_request* request) {
  return guarded(__func__, [&] {
    if (const std::shared_ptr<Request> own = request_of(request)) own->wait();
  });
}

unisono_status unisono_request_cancel(unisono_request* request) {
  return guarded(__func__, [&] {
    if (const std::shared_ptr<Request> own = request_of(request)) own->cancel();
  });
}

unisono_status unisono_request_destroy(unisono_request* request) {
  const std::unique_ptr<unisono_request> handle(request);
  return guarded(__func__, [&] {
    if (handle && handle->request) handle->request->throw_if_inherited_in_flight();
  });
}
