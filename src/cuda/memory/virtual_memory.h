// Device memory by CUDA's virtual-memory calls. Unlike cuMemFree and cuIpcCloseMemHandle, none of them waits for the
// context's streams.
#pragma once

#include <optional>

#include "cuda/memory/allocation.h"
#include "os/descriptor.h"

namespace unisono::impl {

class AddressReservation {
 public:
  explicit AddressReservation(size_t bytes);
  AddressReservation(const AddressReservation&) = delete;
  AddressReservation& operator=(const AddressReservation&) = delete;
  ~AddressReservation() { driver().cuMemAddressFree(base_, bytes_); }

  [[nodiscard]] CUdeviceptr base() const { return base_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  CUdeviceptr base_ = 0;
  size_t bytes_;
};

// Physical memory at reserved addresses, for the current context's GPU.
class VirtualMapping {
 public:
  // New memory, which other processes can map.
  VirtualMapping(CUdeviceptr base, size_t bytes);
  VirtualMapping(CUdeviceptr base, size_t bytes, const Descriptor& exported);
  VirtualMapping(const VirtualMapping&) = delete;
  VirtualMapping& operator=(const VirtualMapping&) = delete;
  ~VirtualMapping() { driver().cuMemUnmap(base_, bytes_); }

 private:
  void map(CUmemGenericAllocationHandle memory) const;

  CUdeviceptr base_;
  size_t bytes_;
};

// Device memory that can be freed while a stream is blocked.
class ExportableMemory {
 public:
  explicit ExportableMemory(size_t bytes);

  [[nodiscard]] CUdeviceptr address() const { return addresses_.base(); }
  [[nodiscard]] size_t bytes() const { return addresses_.bytes(); }

 private:
  AddressReservation addresses_;
  VirtualMapping mapping_{addresses_.base(), addresses_.bytes()};
};

// It changes with the memory behind the address. Zero for none.
uint64_t identify_mapping(CUdeviceptr address);
// The mapping that holds `address`. Its id is zero if there is none.
AddressRange find_mapping(CUdeviceptr address);
bool can_export_mapping(CUdeviceptr address);
Descriptor export_mapping(CUdeviceptr address);

}  // namespace unisono::impl
