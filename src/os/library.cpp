#include "os/library.h"

#include <link.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace unisono::impl {
namespace {

template <class Visit>
void for_each_loaded(Visit visit) {
  dl_iterate_phdr([](dl_phdr_info* info, size_t, void* data) { return (*static_cast<Visit*>(data))(*info) ? 0 : 1; },
                  &visit);
}

// The loader writes this pointer under a lock that we cannot take; a stale null only means that the load is not done.
[[gnu::no_sanitize("thread")]] bool has_successor(const link_map* entry) {
  return __atomic_load_n(&entry->l_next, __ATOMIC_RELAXED) != nullptr;
}

}  // namespace

Library::Library(const char* name, int flags) : name_(name), handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL | flags)) {
  if (handle_ == nullptr) fail(UNISONO_UNSUPPORTED, "{}", dlerror());  // NOLINT(concurrency-mt-unsafe): per thread.
}

std::vector<std::string> library_folders() {
  std::vector<std::string> objects;
  for_each_loaded([&](const dl_phdr_info& info) {
    objects.emplace_back(info.dlpi_name);
    return true;
  });
  std::vector<std::string> folders;
  for (const std::string& object : objects) {
    const std::unique_ptr<void, int (*)(void*)> handle(dlopen(object.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    Dl_serinfo size{};
    if (!handle || dlinfo(handle.get(), RTLD_DI_SERINFOSIZE, &size) != 0) continue;
    std::vector<Dl_serinfo> list(size.dls_size / sizeof size + 1, size);
    if (dlinfo(handle.get(), RTLD_DI_SERINFO, list.data()) != 0) continue;
    for (const Dl_serpath& path : std::span(+list.front().dls_serpath, size.dls_cnt)) {
      if (std::count(folders.begin(), folders.end(), path.dls_name) == 0) folders.emplace_back(path.dls_name);
    }
  }
  return folders;
}

// The loader appends to its list. While the entry that is last now stays last, nothing new was loaded, and seeing that
// takes one read and no lock. The handle is kept so that the entry cannot go away.
LibraryWatch::LibraryWatch(const char* file_prefix) : file_prefix_(file_prefix) {
  std::string last;
  for_each_loaded([&](const dl_phdr_info& info) {
    last = info.dlpi_name;
    return true;
  });
  if (void* handle = dlopen(last.c_str(), RTLD_LAZY | RTLD_NOLOAD)) dlinfo(handle, RTLD_DI_LINKMAP, &last_at_start_);
  search();
}

bool LibraryWatch::loaded() {
  if (found_.load(std::memory_order_relaxed)) return true;
  return (last_at_start_ == nullptr || has_successor(last_at_start_)) && search();
}

bool LibraryWatch::search() {
  const uint64_t searched = loads_searched_;
  uint64_t loads = 0;
  for_each_loaded([&](const dl_phdr_info& info) {
    loads = info.dlpi_adds;
    if (loads == searched) return false;
    const std::string_view path = info.dlpi_name;
    if (path.substr(path.rfind('/') + 1).starts_with(file_prefix_)) found_ = true;
    return true;
  });
  if (loads != searched) loads_searched_ = loads;
  return found_;
}

}  // namespace unisono::impl
