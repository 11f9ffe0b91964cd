#pragma once

#include <mutex>
#include <string>

#include "os/descriptor.h"

namespace unisono::impl {

// A file that holds a JSON array, to which the processes of a job append. It is valid JSON between any two appends.
class JsonArrayFile {
 public:
  // Empties the file, unless some process has it open in this way. This process then keeps it open for good, so that
  // its later communicators add to it too.
  explicit JsonArrayFile(const std::string& path);

  // Each element comes after a comma. Returns false if the file does not take it all.
  [[nodiscard]] bool append(std::string elements) const;

 private:
  Descriptor file_;
  mutable std::mutex mutex_;  // The lock on the file keeps out only those who opened it for themselves.
};

}  // namespace unisono::impl
