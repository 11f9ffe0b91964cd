#include "os/json_array_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "os/process.h"

namespace unisono::impl {
namespace {

constexpr std::string_view kStart = R"([{"name":"process_sort_index","ph":"M","pid":0,"args":{"sort_index":0}})";
constexpr std::string_view kEnd = "\n]\n";

// The first byte's lock is shared by all users, and the second's is held by the one that writes.
enum class Lock { users, writer };

bool set_lock(const Descriptor& file, Lock lock, short type) {
  const flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = off_t(lock), .l_len = 1};
  return fcntl(file.get(), F_OFD_SETLK, &range) == 0;
}

// A writer that has been stopped must not stop the others.
bool lock_for_writing(const Descriptor& file) {
  for (const Stopwatch stopwatch; !set_lock(file, Lock::writer, F_WRLCK); std::this_thread::sleep_for(100us)) {
    if (stopwatch.elapsed() > 2s || (errno != EAGAIN && errno != EACCES)) return false;
  }
  return true;
}

Descriptor open_for_writing(const std::string& path) {
  Descriptor file([&] { return open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666); });
  if (!file) fail_system("open " + quote(path));
  return file;
}

void become_user(const std::string& path) {
  static std::mutex mutex;
  static auto& kept = *new std::map<std::pair<uint64_t, std::string>, Descriptor>;
  const std::scoped_lock lock(mutex);
  Descriptor& user = kept[{process_identity(), path}];
  if (user && access(path.c_str(), F_OK) == 0) return;
  Descriptor file = open_for_writing(path);
  if (!lock_for_writing(file)) fail_system("lock " + quote(path));
  const std::string empty = std::string(kStart).append(kEnd);
  if (set_lock(file, Lock::users, F_WRLCK) &&
      (ftruncate(file.get(), 0) != 0 || write(file.get(), empty.data(), empty.size()) != std::ssize(empty))) {
    fail_system("write to " + quote(path));
  }
  set_lock(file, Lock::users, F_RDLCK);
  set_lock(file, Lock::writer, F_UNLCK);
  user = std::move(file);
}

}  // namespace

JsonArrayFile::JsonArrayFile(const std::string& path) {
  become_user(path);
  file_ = open_for_writing(path);
}

bool JsonArrayFile::append(std::string elements) const {
  const std::scoped_lock lock(mutex_);
  if (!lock_for_writing(file_)) return false;
  const off_t end = lseek(file_.get(), 0, SEEK_END) - std::ssize(kEnd);
  elements += kEnd;
  const bool whole = pwrite(file_.get(), elements.data(), elements.size(), end) == std::ssize(elements);
  if (!whole && ftruncate(file_.get(), end) == 0) std::ignore = pwrite(file_.get(), kEnd.data(), kEnd.size(), end);
  set_lock(file_, Lock::writer, F_UNLCK);
  return whole;
}

}  // namespace unisono::impl
