#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace unisono::impl {

// Lets the users of a key share one object, which goes with the last of them. Any thread may use it.
template <class Key, class T>
class WeakCache {
 public:
  // `make` runs under the cache's lock, and may return null.
  template <class Make>
  std::shared_ptr<T> find_or_make(const Key& key, const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() > 2 * kept_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      kept_ = entries_.size();
    }
    std::weak_ptr<T>& entry = entries_[key];
    std::shared_ptr<T> object = entry.lock();
    if (!object) entry = object = make();
    return object;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<T>> entries_;
  size_t kept_ = 0;
};

}  // namespace unisono::impl
