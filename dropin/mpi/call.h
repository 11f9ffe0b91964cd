// One intercepted call, of any form, on its way to Unisono or to the MPI underneath.
#pragma once

#include <memory_resource>

#include "cuda.h"
#include "mpi/buffers.h"
#include "mpi/callback.h"
#include "mpi/peers.h"
#include "mpi/requests.h"

namespace unisono::dropin {

enum class Form : uint8_t { blocking, nonblocking, persistent };

// `both` is also for an output that may not be written in full.
enum class Use : uint8_t { read, written, both };

// A buffer as Unisono moves it: plain bytes, so ranks need not have the same type.
struct Bytes {
  std::byte* data = nullptr;
  size_t block = 0;          // The length of the first block.
  std::span<size_t> counts;  // These two only where lengths vary. They last as long as the Call.
  std::span<size_t> offsets;
};

// Spares most host buffers the making of a TypedBuffer, whose arguments these are.
template <class... Counts>
bool is_plainly_on_host(const void* address, MPI_Datatype type, Counts... /*counts*/) {
  constexpr bool kHasDisplacements = (std::is_same_v<Counts, Integers> || ...);
  return !kHasDisplacements && is_known_to_begin_at_its_address(type) && !cuda::is_on_device(address);
}

// What the program has asked for, but for the data.
struct Occasion {
  Function function;
  Form form;
  MPI_Comm comm;
  MPI_Request* request;
  bool is_known_to_be_lacking = false;
};

// The function that does a collective's work gets a Call and the arguments. If the call is ours, it ends with run().
// If not, it stages the buffers, and the caller hands the changed arguments down.
class Call {
 public:
  // The work must be done again, on a new Call, with this verdict. Nothing has happened.
  struct Again : std::exception {
    Again(Verdict next, bool with_copies) : verdict(next), copies(with_copies) {}
    Verdict verdict;
    bool copies;
  };

  // With `copies`, Unisono gets a packed copy of every buffer.
  Call(const Occasion& occasion, Peers& known, Verdict verdict, bool copies = false)
      : peers(known), occasion_(occasion), verdict_(verdict), copies_(copies) {}

  [[nodiscard]] Verdict verdict() const { return verdict_; }
  [[nodiscard]] bool is_ours() const { return verdict_ == Verdict::served; }
  void hand_down(Verdict reason) { verdict_ = is_ours() ? reason : verdict_; }

  // How many blocks a buffer with one for each rank has.
  [[nodiscard]] int blocks() const { return peers.remote_size != 0 ? peers.remote_size : peers.size; }
  [[nodiscard]] bool is_root(int root) const {
    if (peers.remote_size != 0) return root == MPI_ROOT;
    if (root < 0 || root >= peers.size) throw BadArgument();
    return root == peers.rank;
  }
  // Whether it has a block of its own in a rooted call.
  [[nodiscard]] bool is_member(int root) const { return peers.remote_size == 0 || root >= 0; }

  // A type with gaps is packed by the MPI underneath.
  Bytes bytes_of(const TypedBuffer& buffer, Use use) {
    if (buffer.is_dense() && !buffer.is_varied() && !copies_) [[likely]]
      return {buffer.at(0), buffer.block_bytes(0)};
    return lay_out(buffer, use, copies_ || !buffer.is_dense());
  }
  std::byte* elements_of(const void* address, MPI_Datatype type, MPI_Count count, const Reduction& reduction, Use use) {
    const auto number = std::bit_cast<intptr_t>(address);
    if (number > 1 && (number & (reduction.alignment - 1)) == 0 && count >= 0 && !reduction.is_padded && !copies_)
        [[likely]]
      return std::bit_cast<std::byte*>(number);
    return lay_out({address, type, count}, use, true).data;
  }
  // Memory that lasts until the call is complete, and room for counts that lasts as long as this object.
  std::byte* scratch(size_t bytes);
  std::span<size_t> array(size_t length) {
    return {std::pmr::polymorphic_allocator<size_t>(&arena_).allocate(length), length};
  }

  // For the MPI underneath: makes `address` one in host memory. `layout` are TypedBuffer's arguments, and are read only
  // if the buffer `is_used`.
  template <class Pointer, class... Layout>
  void stage(bool is_used, Use use, Pointer*& address, Layout... layout) {
    if (!is_used || address == MPI_IN_PLACE || !has_cuda() || is_plainly_on_host(address, layout...)) return;
    if (const TypedBuffer buffer(address, layout...); buffer.is_on_device()) address = mirror_of(buffer, use);
  }

  template <class Step>
  void before(const Step& step) {
    occasion_.form == Form::persistent ? void(chores_.before.emplace_back(step)) : step();
  }
  void afterwards(std::function<void()> step) { chores_.afterwards.push_back(std::move(step)); }

  // Takes the arguments between the communicator and the options.
  template <class Collective, class... Arguments>
  void run(Collective* collective, Arguments... arguments) {
    if (occasion_.form == Form::blocking && peers.counterpart) [[likely]] {
      accept(collective(peers.counterpart->get(), arguments..., nullptr));
      return chores_.run_afterwards();
    }
    submit([&](unisono_comm* comm, const unisono_options* options) { return collective(comm, arguments..., options); });
  }

  // Once the MPI underneath has taken the call.
  void follow_underneath();

  Peers& peers;

 private:
  bool has_cuda() {
    if (!has_cuda_) has_cuda_ = cuda::driver() != nullptr;
    return *has_cuda_;
  }
  void accept(int status) const {
    if (status != UNISONO_OK) [[unlikely]]
      reject(unisono_status(status));
  }
  void reject(unisono_status status) const;
  Bytes lay_out(const TypedBuffer& buffer, Use use, bool packs);
  void* mirror_of(TypedBuffer buffer, Use use);
  const std::shared_ptr<Counterpart>& find_counterpart();
  void submit(Callback<unisono_comm*, const unisono_options*> collective);

  const Occasion& occasion_;
  Verdict verdict_;
  bool copies_;
  std::optional<bool> has_cuda_;
  Chores chores_;
  std::array<size_t, 256> room_;  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing it would take time.
  std::pmr::monotonic_buffer_resource arena_{room_.data(), sizeof room_};
};

}  // namespace unisono::dropin
