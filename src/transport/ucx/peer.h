#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <utility>
#include <vector>

#include "transport/ucx/api.h"

namespace unisono::impl {

// A message on its way out or in.
struct UcxTransfer {
  std::vector<std::byte> storage;
  size_t bytes = 0;
  void* request = nullptr;
  bool has_failed = false;  // For good.

  void make_room() { storage.resize(std::max(storage.size(), bytes)); }
};

// An endpoint, and the transfers that are under way on it.
struct UcxPeer {
  ucp_ep_h endpoint = nullptr;
  ucs_status_t status = UCS_OK;
  std::deque<UcxTransfer> sent;
  UcxTransfer received;
  std::deque<UcxTransfer> set_aside;  // Messages that come after `received`.
  UcxTransfer lent;                   // A send from the caller's memory.
  UcxTransfer flush;                  // Of so many bytes, from the start of the wire.
  bool greeted = false;
  std::array<UcxTransfer, 2> greetings;
  UcxTransfer closing;

  void begin(UcxTransfer& transfer, ucs_status_ptr_t result) {
    if (UCS_PTR_IS_ERR(result)) status = UCS_PTR_STATUS(result);
    transfer.has_failed |= UCS_PTR_IS_ERR(result);
    transfer.request = UCS_PTR_IS_PTR(result) ? result : nullptr;
  }

  bool is_over(UcxTransfer& transfer) {
    if (transfer.request == nullptr) return true;
    const ucs_status_t result = ucx_api().ucp_request_check_status(transfer.request);
    if (result == UCS_INPROGRESS) return false;
    if (result != UCS_OK) status = result;
    transfer.has_failed |= result != UCS_OK;
    ucx_api().ucp_request_free(std::exchange(transfer.request, nullptr));
    return true;
  }

  bool is_idle() {
    const auto over = [&](UcxTransfer& transfer) { return is_over(transfer); };
    return over(greetings[0]) && over(greetings[1]) && over(received) && over(lent) && over(flush) &&
           std::ranges::all_of(sent, over) && std::ranges::all_of(set_aside, over);
  }

  // With force, which ends all transfers, unless none is under way and `may_be_orderly`.
  void close(bool may_be_orderly) {
    const bool is_orderly = may_be_orderly && is_idle() && status == UCS_OK;
    const ucp_request_param_t how{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = is_orderly ? 0U : unsigned{UCP_EP_CLOSE_FLAG_FORCE}};
    if (endpoint != nullptr) begin(closing, ucx_api().ucp_ep_close_nbx(std::exchange(endpoint, nullptr), &how));
    if (status == UCS_OK) status = UCS_ERR_CANCELED;
  }

  bool is_closed(ucp_worker_h worker) {
    if (greetings[1].request != nullptr) ucx_api().ucp_request_cancel(worker, greetings[1].request);
    return is_over(closing) && is_idle();
  }
};

}  // namespace unisono::impl
