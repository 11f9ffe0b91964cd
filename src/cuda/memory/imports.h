#pragma once

#include "cuda/memory/exports.h"

namespace unisono::impl {

// A reader's copy of one rank's export table.
class ImportTable {
 public:
  struct Mapping;

  // `last_kernel` completes when nothing uses the present mappings.
  void apply(const ExportChanges& changes, uint64_t owner_process, CUevent last_kernel);
  // Where the current context finds the buffer. It is mapped anew if another context has it.
  CUdeviceptr resolve(const BufferHandle& buffer, const ContextIdentity& current);

 private:
  std::array<std::shared_ptr<Mapping>, kExportSlots> mappings_;
};

}  // namespace unisono::impl
