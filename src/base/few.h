#pragma once

#include <utility>
#include <vector>

namespace unisono::impl {

// A list that allocates nothing for its first element, since it seldom has a second.
template <class T>
class Few {
 public:
  void push_back(T element) {
    if (size_ == 1) many_.push_back(std::move(one_));
    if (size_++ == 0) {
      one_ = std::move(element);
    } else {
      many_.push_back(std::move(element));
    }
  }

  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* begin() { return size_ > 1 ? many_.data() : &one_; }
  [[nodiscard]] T* end() { return begin() + size_; }
  [[nodiscard]] const T* begin() const { return size_ > 1 ? many_.data() : &one_; }
  [[nodiscard]] const T* end() const { return begin() + size_; }

 private:
  T one_{};
  std::vector<T> many_;
  size_t size_ = 0;
};

}  // namespace unisono::impl
