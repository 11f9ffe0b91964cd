// The caller's own way between hosts (unisono_transport). Its functions run only on the thread of a blocking call.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/error.h"

namespace unisono::impl {

enum class Channel : int { data, notes };

// Memory that the transport may yet read when its owner goes, and which must then stay for good.
using SuppliedBuffer = std::shared_ptr<std::vector<std::byte>>;

// One message on its way, in either direction.
class SuppliedTransfer {
 public:
  static constexpr int kAnyPeer = -1;

  // `owner` holds the bytes, unless they are the user's.
  static SuppliedTransfer send(const unisono_transport& transport, std::span<const std::byte> data, int peer,
                               Channel channel, SuppliedBuffer owner = nullptr) {
    void* handle = nullptr;
    require(transport.post_send(data.data(), data.size(), peer, int(channel), &handle, transport.context), "post_send");
    return {transport, handle, std::move(owner)};
  }
  static SuppliedTransfer receive(const unisono_transport& transport, std::span<std::byte> room, int peer,
                                  Channel channel) {
    void* handle = nullptr;
    require(transport.post_receive(room.data(), room.size(), peer, int(channel), &handle, transport.context),
            "post_receive");
    return {transport, handle, nullptr};
  }

  SuppliedTransfer() = default;
  SuppliedTransfer(SuppliedTransfer&& other) noexcept { *this = std::move(other); }
  SuppliedTransfer& operator=(SuppliedTransfer&& other) noexcept {
    std::swap(transport_, other.transport_);
    std::swap(handle_, other.handle_);
    owner_.swap(other.owner_);
    return *this;
  }
  ~SuppliedTransfer() {
    if (is_posted() && transport_->cancel(handle_, transport_->context) != 0)
      std::ignore = new (std::nothrow) SuppliedBuffer(std::move(owner_));
  }  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): on purpose.

  [[nodiscard]] bool is_posted() const { return transport_ != nullptr; }

  // Returns whether it is over.
  bool test() {
    if (!is_posted()) return true;
    int done = 0;
    const int result = transport_->test(handle_, &done, transport_->context);
    if (done == 0 && result == 0) return false;
    transport_ = nullptr;
    owner_ = nullptr;
    require(result, "test");
    return true;
  }

 private:
  SuppliedTransfer(const unisono_transport& transport, void* handle, SuppliedBuffer owner)
      : transport_(&transport), handle_(handle), owner_(std::move(owner)) {}

  static void require(int result, const char* function) {
    if (result != 0)
      fail(UNISONO_SYSTEM_ERROR, "the {} function of the caller's transport returned {}", function, result);
  }

  const unisono_transport* transport_ = nullptr;  // Null once it is over.
  void* handle_ = nullptr;
  SuppliedBuffer owner_;
};

}  // namespace unisono::impl
