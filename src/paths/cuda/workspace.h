#pragma once

#include <optional>

#include "paths/cuda/imports.h"
#include "paths/cuda/launcher.h"
#include "paths/cuda/stream_flags.h"

namespace unisono::impl {

// All that a rank keeps in one CUDA context. Make and destroy it while that context is current.
struct Workspace {
  // Memory that cannot be exported passes through the two halves of a buffer that can.
  static constexpr size_t kRelayHalfBytes = 8 * kMiB;

  Workspace();

  ContextIdentity context = ContextIdentity::current();
  CUdevice device = 0;
  CUuuid device_uuid{};

  Stream own_stream = create_stream();
  Event handover = create_event();  // Recorded and waited for at once, to join two streams.
  Event finished = create_event();  // After this rank's latest work.
  DeviceMemory relay;
  ExportTable exports;

  std::optional<StreamFlags> flags;  // Delegates only.
  std::optional<Launcher> launcher;  // The leader only, as are the imports.
  std::vector<ImportTable> imports;
};

// The context in which a call must run. Throws if the GPU cannot use its stream or buffers.
CUcontext context_for(const Call& call, const Allocation& in, const Allocation& out, int ranks);

}  // namespace unisono::impl
