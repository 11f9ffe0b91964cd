#include "os/descriptor.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <set>

#include "base/error.h"
#include "os/futex.h"

namespace unisono::impl {
namespace {

struct OpenDescriptors {
  std::mutex mutex;
  std::set<int> numbers;
};

OpenDescriptors& open_descriptors() {
  // Never destroyed: communicators may outlive static objects.
  static OpenDescriptors* const table = [] {
    pthread_atfork([] { open_descriptors().mutex.lock(); }, [] { open_descriptors().mutex.unlock(); },
                   [] {
                     for (const int number : open_descriptors().numbers) close(number);
                     open_descriptors().numbers.clear();
                     open_descriptors().mutex.unlock();
                   });
    return new OpenDescriptors;
  }();
  return *table;
}

}  // namespace

Descriptor::Descriptor(const std::function<int()>& open) {
  OpenDescriptors& table = open_descriptors();
  const std::scoped_lock lock(table.mutex);
  number_ = open();
  if (number_ >= 0) table.numbers.insert(number_);
}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  OpenDescriptors& table = open_descriptors();
  const std::scoped_lock lock(table.mutex);
  if (table.numbers.erase(number_) != 0) close(number_);
}

void wait_for_any(std::span<pollfd> descriptors, Seconds timeout) {
  const timespec limit = to_timespec(timeout);
  if (ppoll(descriptors.data(), descriptors.size(), &limit, nullptr) >= 0 || errno == EINTR) return;
  fail_system("poll", errno == EINVAL ? EMFILE : errno);  // It takes no more entries than the process may have open.
}

Alarm::Alarm() : descriptor_([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {
  if (!descriptor_) fail_system("create an event descriptor");
}

void Alarm::ring() const { eventfd_write(descriptor_.get(), 1); }

void Alarm::clear() const {
  eventfd_t count = 0;
  eventfd_read(descriptor_.get(), &count);
}

}  // namespace unisono::impl
