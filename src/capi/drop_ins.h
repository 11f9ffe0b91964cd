// What the drop-ins need beyond the public API. They ship with this library, so none of this is kept stable.
#pragma once

#include <unisono/unisono.h>

extern "C" {

// Until the next such call, this thread's ids and communicators see these values in place of the environment's.
UNISONO_API unisono_status unisono_private_override(const char* const* names, const char* const* values, size_t count);

// The device memory that the communicator has allocated. Any thread may ask.
UNISONO_API uint64_t unisono_private_device_bytes(const unisono_comm* comm);

// Collective, for a communicator with enqueue_ahead: sets up for this CUDA context what the first calls would. The
// program promises that no message with tag 0 is on the GPU at only one end.
UNISONO_API unisono_status unisono_private_join_gpus(unisono_comm* comm, void* context);

// Whether the call that made this request had succeeded when it returned. Unlike a test, it advances nothing.
UNISONO_API int unisono_private_was_over_at_once(const unisono_request* request);

// As unisono_comm_check, for a thread that only watches: streams that are held stay so.
UNISONO_API unisono_status unisono_private_watch(const unisono_comm* comm);

// For a process that is about to end: the other ranks take that as they would unisono_comm_destroy. It frees nothing,
// since CUDA and NCCL may be shutting down, and does nothing while GPU work is unfinished.
UNISONO_API unisono_status unisono_private_leave(unisono_comm* comm);
UNISONO_API unisono_status unisono_private_leave_window(unisono_window* window);

// Returns once the streams are past the window's calls, or the window has failed.
UNISONO_API unisono_status unisono_private_finish_window(unisono_window* window);
}
