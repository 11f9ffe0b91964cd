// Libraries that are loaded at run time. They stay loaded, since such libraries keep threads and exit handlers.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>

#include <string>
#include <vector>

#include "base/error.h"

struct link_map;

namespace unisono::impl {

// For a list of functions X(name)...: the members of a table, and the statements that fill `found` from `library`. A
// header may rename a function to its current version, such as cuMemAlloc_v2, and the extra step lets it.
#define UNISONO_FUNCTION_MEMBER(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
#define UNISONO_TEXT(name) #name
#define UNISONO_FIND_FUNCTION(name) library.find(found.name, UNISONO_TEXT(name));

class Library {
 public:
  explicit Library(const char* name, int flags = 0);

  [[nodiscard]] bool has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

  template <class Function>
  void find(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function == nullptr) fail(UNISONO_UNSUPPORTED, "{} is too old: it lacks {}", name_, symbol);
  }

 private:
  std::string name_;
  void* handle_;
};

// The folders in which the program, or any library that it has loaded, would look for another.
std::vector<std::string> library_folders();

// Tells whether the program has loaded a library, without loading it, and cheaply enough to ask in every call.
class LibraryWatch {
 public:
  explicit LibraryWatch(const char* file_prefix);
  [[nodiscard]] bool loaded();

 private:
  bool search();

  const char* file_prefix_;
  const link_map* last_at_start_ = nullptr;
  std::atomic<uint64_t> loads_searched_ = 0;
  std::atomic<bool> found_ = false;
};

}  // namespace unisono::impl
