#pragma once

#include <ucp/api/ucp.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include "os/library.h"

namespace unisono::impl {

// clang-format off
#define UNISONO_UCX_FUNCTIONS(X) \
  X(ucp_cleanup) X(ucp_config_modify) X(ucp_config_read) X(ucp_config_release) X(ucp_ep_close_nbx) X(ucp_ep_create) \
  X(ucp_get_version_string) X(ucp_init_version) X(ucp_request_check_status) X(ucp_request_free) \
  X(ucp_tag_msg_recv_nbx) X(ucp_tag_probe_nb) X(ucp_tag_send_sync_nbx) X(ucp_worker_create) X(ucp_worker_destroy) \
  X(ucp_worker_get_address) X(ucp_worker_progress) X(ucp_worker_release_address) X(ucs_log_push_handler) \
  X(ucs_status_string) X(ucp_tag_recv_nbx) X(ucp_worker_arm) X(ucp_worker_get_efd) \
  X(ucp_context_print_info) X(ucp_request_cancel) X(ucs_debug_disable_signal) X(ucp_ep_flush_nbx)
// clang-format on

struct UcxApi {
  UNISONO_UCX_FUNCTIONS(UNISONO_FUNCTION_MEMBER)
};

// Loads UCX at the first call.
const UcxApi& ucx_api();

}  // namespace unisono::impl
