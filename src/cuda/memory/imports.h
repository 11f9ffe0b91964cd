#pragma once

#include "cuda/memory/exports.h"
#include "cuda/memory/virtual_memory.h"

namespace unisono::impl {

// What one rank has mapped of another's memory. Only its destructor waits for a stream.
class ImportTable {
 public:
  struct OpenAllocation;

  ImportTable(std::shared_ptr<ExportDirectory> directory, uint64_t owner_process)
      : directory_(std::move(directory)), owner_process_(owner_process) {}
  ImportTable(const ImportTable&) = delete;
  ImportTable& operator=(const ImportTable&) = delete;
  ~ImportTable();

  // Where the current context finds the buffer. Nothing while a notice is missing, or an old mapping is in the way.
  std::optional<CUdeviceptr> resolve(const BufferHandle& buffer);
  void take(const MappingNotice& notice, const Descriptor& memory);
  // Lets go of what the owner has freed.
  void sweep();

 private:
  struct Mirror {
    struct Part {
      Part(CUdeviceptr base, const MappingNotice& own, const Descriptor& memory)
          : notice(own), mapping(base, own.mapping.bytes, memory) {}

      MappingNotice notice;
      VirtualMapping mapping;
    };

    explicit Mirror(size_t bytes) : addresses(bytes) {}

    AddressReservation addresses;
    std::map<CUdeviceptr, Part> parts;  // By the owner's address.
  };

  std::optional<CUdeviceptr> open(uint32_t slot);

  std::shared_ptr<ExportDirectory> directory_;
  uint64_t owner_process_;
  std::map<uint32_t, std::shared_ptr<OpenAllocation>> allocations_;  // By slot.
  std::map<Zone, Mirror> mirrors_;
  uint64_t notices_ = 0;
};

}  // namespace unisono::impl
