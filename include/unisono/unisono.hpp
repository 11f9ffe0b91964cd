// Unisono for C++20: a thin header over unisono.h, which states each operation's contract.
//
//   unisono::Communicator world;
//   world.all_reduce(gradients, unisono::Op::sum);
//
// A buffer is any contiguous range. For GPU memory, pass std::span(pointer, count).
#pragma once

#include <functional>
#include <span>
#include <unisono/calls.hpp>
#include <unisono/parts.hpp>
#include <unisono/reshard.hpp>
#include <unisono/windows.hpp>
#include <vector>

namespace unisono {

// See unisono_comm_options.
struct CommunicatorOptions {
  const char* name = nullptr;
  Seconds timeout{};
  bool mixed_placement = false;
  bool joinable = false;
  bool enqueue_ahead = false;
  bool stops_streams = false;
};

using Id = unisono_id;

enum class Reach : int { this_host = UNISONO_THIS_HOST, any_host = UNISONO_ANY_HOST };

inline Id create_id(Reach reach = Reach::this_host) {
  Id id;
  check(unisono_id_create(unisono_reach(reach), &id));
  return id;
}

// Your own ways for ranks to meet. See unisono_all_gather_function and the store's functions.
using AllGather = std::function<void(std::span<const std::byte> mine, std::span<std::byte> all)>;
struct Store {
  std::function<void(const std::string& key, const std::string& value)> set;
  std::function<std::string(const std::string& key)> get;  // Empty while the key is not set.
};

// Blocks of varying length, in elements. Without offsets they follow each other.
struct Blocks {
  std::span<const std::size_t> counts{};
  std::span<const std::size_t> offsets{};

  [[nodiscard]] const std::size_t* offsets_or_null() const { return offsets.empty() ? nullptr : offsets.data(); }
};

inline constexpr int kNoColor = UNISONO_NO_COLOR;
inline constexpr int kAnyRank = UNISONO_ANY_RANK;
inline constexpr int kAnySource = UNISONO_ANY_SOURCE;

// NOLINTBEGIN(readability-make-member-function-const): a call changes the state behind the handle.
class Communicator {
 public:
  // The ranks that the launcher started. Collective, as are the next three.
  Communicator() : Communicator(CommunicatorOptions{}) {}
  explicit Communicator(const CommunicatorOptions& options) { create(native(options)); }

  Communicator(const Id& id, int rank, int size, const CommunicatorOptions& options = {}) {
    unisono_comm_options chosen = native(options, rank, size);
    chosen.id = &id;
    create(chosen);
  }

  Communicator(const AllGather& all_gather, int rank, int size, const CommunicatorOptions& options = {}) {
    std::pair context{&all_gather, size};
    unisono_comm_options chosen = native(options, rank, size);
    chosen.context = &context;
    chosen.all_gather = [](const void* mine, void* all, std::size_t bytes, void* given) {
      const auto [function, ranks] = *static_cast<decltype(context)*>(given);
      (*function)({static_cast<const std::byte*>(mine), bytes}, {static_cast<std::byte*>(all), bytes * ranks});
      return 0;
    };
    create(chosen);
  }

  Communicator(Store store, int rank, int size, const CommunicatorOptions& options = {}) {
    unisono_comm_options chosen = native(options, rank, size);
    chosen.context = &store;
    chosen.store_set = [](const char* key, const void* value, std::size_t bytes, void* given) {
      static_cast<Store*>(given)->set(key, {static_cast<const char*>(value), bytes});
      return 0;
    };
    chosen.store_get = [](const char* key, void* value, std::size_t* bytes, void* given) {
      const std::string found = static_cast<Store*>(given)->get(key);
      found.copy(static_cast<char*>(value), std::exchange(*bytes, found.size()));
      return 0;
    };
    create(chosen);
  }

  // Takes over a handle from unisono.h, which may be null.
  static Communicator adopt(unisono_comm* comm) noexcept { return Communicator(Handle(comm)); }

  // All ranks of a new communicator, for the threads of this process.
  static std::vector<Communicator> create_all(int size, const CommunicatorOptions& options = {}) {
    std::vector<unisono_comm*> handles(size > 0 ? size : 1);
    std::vector<Communicator> all;
    all.reserve(handles.size());
    const unisono_comm_options chosen = native(options);
    unisono::check(unisono_comm_create_all(size, &chosen, handles.data()));
    for (unisono_comm* handle : handles) all.push_back(adopt(handle));
    return all;
  }

  // A rank that is left out gets an empty communicator.
  [[nodiscard]] Communicator split(int color, int key = 0, const CommunicatorOptions& options = {}) {
    return derive(options, unisono_comm_split, color, key);
  }
  [[nodiscard]] Communicator subset(std::span<const int> ranks, const CommunicatorOptions& options = {}) {
    return derive(options, unisono_comm_subset, ranks.data(), int(ranks.size()));
  }
  [[nodiscard]] Communicator duplicate(const CommunicatorOptions& options = {}) {
    return derive(options, unisono_comm_duplicate);
  }

  // See unisono_comm_shrink.
  struct Survivors;
  [[nodiscard]] Survivors shrink(Seconds patience = {}, const CommunicatorOptions& options = {});
  // See unisono_comm_grow. The communicator is empty if nobody was admitted.
  using Grown = Survivors;
  [[nodiscard]] Grown grow(int most_ranks = 0, const CommunicatorOptions& options = {});
  // See unisono_comm_join. The first finds the job at UNISONO_ADDRESS.
  [[nodiscard]] static Grown join(int rank = kAnyRank, const CommunicatorOptions& options = {});
  [[nodiscard]] static Grown join(const Id& id, int rank = kAnyRank, const CommunicatorOptions& options = {});
  [[nodiscard]] int newcomers() {
    int count = 0;
    unisono::check(unisono_comm_newcomers(get(), &count));
    return count;
  }
  [[nodiscard]] Id id() const {
    Id found;
    unisono::check(unisono_comm_id(get(), &found));
    return found;
  }
  [[nodiscard]] std::uint64_t finished_calls() const noexcept { return unisono_comm_finished_calls(get()); }

  [[nodiscard]] std::uint64_t counter(unisono_counter which) const noexcept {
    return unisono_comm_counter(get(), which);
  }

  explicit operator bool() const noexcept { return comm_ != nullptr; }
  [[nodiscard]] unisono_comm* get() const noexcept { return comm_.get(); }
  [[nodiscard]] int rank() const noexcept { return unisono_comm_rank(get()); }
  [[nodiscard]] int size() const noexcept { return unisono_comm_size(get()); }

  // Throws the failure that ended the communicator, if any. See unisono_comm_check.
  void check() const { unisono::check(unisono_comm_check(get())); }
  void abort(const char* reason = nullptr) { unisono::check(unisono_comm_abort(get(), reason)); }

  // Destroys it now, and throws what the destructor would drop.
  void close() { unisono::check(unisono_comm_destroy(comm_.release())); }

  template <Output Out, InputFor<Out> In>
  void all_reduce(const In& in, Out&& out, Op op, const Options& options = {}) {
    detail::require_length("output", std::ranges::size(out), std::ranges::size(in));
    detail::call(options, unisono_all_reduce, get(), std::ranges::data(in), std::ranges::data(out),
                 std::ranges::size(in), detail::kTypeOf<In>, unisono_op(op));
  }

  template <Output Data>
  void all_reduce(Data&& data, Op op, const Options& options = {}) {
    all_reduce(data, data, op, options);
  }

  template <Element T>
  [[nodiscard]] T all_reduce(T value, Op op) {
    all_reduce(std::span(&value, 1), op, for_one_value());
    return value;
  }

  template <Output Out, InputFor<Out> In>
  void reduce_scatter(const In& in, Out&& out, Op op, const Options& options = {}) {
    detail::require_length("input", std::ranges::size(in), std::ranges::size(out) * size());
    detail::call(options, unisono_reduce_scatter, get(), std::ranges::data(in), std::ranges::data(out),
                 std::ranges::size(out), detail::kTypeOf<In>, unisono_op(op));
  }

  // The output may be of another float type than the parts.
  template <Output Out>
  void all_reduce_parts(const Parts& parts, Out&& out, Op op, const Options& options = {}) {
    const unisono_parts given = parts.native(std::ranges::size(out));
    detail::call(options, unisono_all_reduce_parts, get(), &given, std::ranges::data(out), std::ranges::size(out),
                 detail::kTypeOf<Out>, unisono_op(op));
  }

  template <Output Out>
  void reduce_scatter_parts(const Parts& parts, Out&& out, Op op, const Options& options = {}) {
    const unisono_parts given = parts.native(std::ranges::size(out) * size());
    detail::call(options, unisono_reduce_scatter_parts, get(), &given, std::ranges::data(out), std::ranges::size(out),
                 detail::kTypeOf<Out>, unisono_op(op));
  }

  template <Output Out, InputFor<Out> In>
  void all_gather(const In& in, Out&& out, const Options& options = {}) {
    detail::require_length("output", std::ranges::size(out), std::ranges::size(in) * size());
    detail::call(options, unisono_all_gather, get(), std::ranges::data(in), std::ranges::data(out),
                 std::ranges::size(in), detail::kTypeOf<In>);
  }

  template <Output Out, InputFor<Out> In>
  void all_to_all(const In& in, Out&& out, const Options& options = {}) {
    const std::size_t count = std::ranges::size(in) / size();
    detail::require_length("input", std::ranges::size(in), count * size());
    detail::require_length("output", std::ranges::size(out), std::ranges::size(in));
    detail::call(options, unisono_all_to_all, get(), std::ranges::data(in), std::ranges::data(out), count,
                 detail::kTypeOf<In>);
  }

  template <Output Data>
  void broadcast(Data&& data, int root, const Options& options = {}) {
    detail::call(options, unisono_broadcast, get(), std::ranges::data(data), std::ranges::size(data),
                 detail::kTypeOf<Data>, root);
  }

  template <Element T>
  [[nodiscard]] T broadcast(T value, int root) {
    broadcast(std::span(&value, 1), root, for_one_value());
    return value;
  }

  void barrier(const Options& options = {}) { detail::call(options, unisono_barrier, get()); }
  void fan_in(int root, const Options& options = {}) { detail::call(options, unisono_fan_in, get(), root); }
  void fan_out(int root, const Options& options = {}) { detail::call(options, unisono_fan_out, get(), root); }

  // A buffer that only the root uses may be empty on the other ranks.
  template <Output Out, InputFor<Out> In>
  void reduce(const In& in, Out&& out, Op op, int root, const Options& options = {}) {
    if (rank() == root) detail::require_length("output", std::ranges::size(out), std::ranges::size(in));
    detail::call(options, unisono_reduce, get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(in),
                 detail::kTypeOf<In>, unisono_op(op), root);
  }

  template <Output Data>
  void reduce(Data&& data, Op op, int root, const Options& options = {}) {
    reduce(data, data, op, root, options);
  }

  template <Output Out, InputFor<Out> In>
  void gather(const In& in, Out&& out, int root, const Options& options = {}) {
    if (rank() == root) detail::require_length("output", std::ranges::size(out), std::ranges::size(in) * size());
    detail::call(options, unisono_gather, get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(in),
                 detail::kTypeOf<In>, root);
  }

  template <Output Out, InputFor<Out> In>
  void scatter(const In& in, Out&& out, int root, const Options& options = {}) {
    if (rank() == root) detail::require_length("input", std::ranges::size(in), std::ranges::size(out) * size());
    detail::call(options, unisono_scatter, get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(out),
                 detail::kTypeOf<In>, root);
  }

  template <Output Out, InputFor<Out> In>
  void scan(const In& in, Out&& out, Op op, const Options& options = {}) {
    detail::require_length("output", std::ranges::size(out), std::ranges::size(in));
    detail::call(options, unisono_scan, get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(in),
                 detail::kTypeOf<In>, unisono_op(op));
  }

  template <Output Data>
  void scan(Data&& data, Op op, const Options& options = {}) {
    scan(data, data, op, options);
  }

  template <Output Out, InputFor<Out> In>
  void exscan(const In& in, Out&& out, Op op, const Options& options = {}) {
    detail::require_length("output", std::ranges::size(out), std::ranges::size(in));
    detail::call(options, unisono_exscan, get(), std::ranges::data(in), std::ranges::data(out), std::ranges::size(in),
                 detail::kTypeOf<In>, unisono_op(op));
  }

  template <Output Data>
  void exscan(Data&& data, Op op, const Options& options = {}) {
    exscan(data, data, op, options);
  }

  template <Output Out, InputFor<Out> In>
  void gatherv(const In& in, Out&& out, const Blocks& blocks, int root, const Options& options = {}) {
    if (rank() == root) require_fit("output", std::ranges::size(out), blocks);
    detail::call(options, unisono_gatherv, get(), std::ranges::data(in), std::ranges::size(in), std::ranges::data(out),
                 blocks.counts.data(), blocks.offsets_or_null(), detail::kTypeOf<In>, root);
  }

  template <Output Out, InputFor<Out> In>
  void scatterv(const In& in, const Blocks& blocks, Out&& out, int root, const Options& options = {}) {
    if (rank() == root) require_fit("input", std::ranges::size(in), blocks);
    detail::call(options, unisono_scatterv, get(), std::ranges::data(in), blocks.counts.data(),
                 blocks.offsets_or_null(), std::ranges::data(out), std::ranges::size(out), detail::kTypeOf<In>, root);
  }

  template <Output Out, InputFor<Out> In>
  void all_gatherv(const In& in, Out&& out, const Blocks& blocks, const Options& options = {}) {
    require_fit("output", std::ranges::size(out), blocks);
    detail::require_length("input", std::ranges::size(in), blocks.counts[rank()]);
    detail::call(options, unisono_all_gatherv, get(), std::ranges::data(in), std::ranges::data(out),
                 blocks.counts.data(), blocks.offsets_or_null(), detail::kTypeOf<In>);
  }

  template <Output Out, InputFor<Out> In>
  void reduce_scatterv(const In& in, const Blocks& blocks, Out&& out, Op op, const Options& options = {}) {
    require_fit("input", std::ranges::size(in), blocks);
    detail::require_length("output", std::ranges::size(out), blocks.counts[rank()]);
    detail::call(options, unisono_reduce_scatterv, get(), std::ranges::data(in), blocks.counts.data(),
                 blocks.offsets_or_null(), std::ranges::data(out), detail::kTypeOf<In>, unisono_op(op));
  }

  template <Output Out, InputFor<Out> In>
  void all_to_allv(const In& in, const Blocks& in_blocks, Out&& out, const Blocks& out_blocks,
                   const Options& options = {}) {
    require_fit("input", std::ranges::size(in), in_blocks);
    require_fit("output", std::ranges::size(out), out_blocks);
    detail::call(options, unisono_all_to_allv, get(), std::ranges::data(in), in_blocks.counts.data(),
                 in_blocks.offsets_or_null(), std::ranges::data(out), out_blocks.counts.data(),
                 out_blocks.offsets_or_null(), detail::kTypeOf<In>);
  }

  template <Buffer Data>
  void send(const Data& data, int peer, int tag = 0, const Options& options = {}) {
    detail::call(options, unisono_send, get(), std::ranges::data(data), std::ranges::size(data), detail::kTypeOf<Data>,
                 peer, tag);
  }

  template <Output Data>
  void receive(Data&& data, int peer, int tag = 0, const Options& options = {}) {
    detail::call(options, unisono_receive, get(), std::ranges::data(data), std::ranges::size(data),
                 detail::kTypeOf<Data>, peer, tag);
  }

  // `peer` may be kAnySource. With `received`, the message may be shorter than `data`. Either pointer may be null.
  template <Output Data>
  void receive_from(Data&& data, int peer, int tag, int* source, std::size_t* received = nullptr,
                    const Options& options = {}) {
    detail::call(options, unisono_receive_from, get(), std::ranges::data(data), std::ranges::size(data),
                 detail::kTypeOf<Data>, peer, tag, source, received);
  }

  [[nodiscard]] ReshardPlan reshard(const std::vector<Shard>& have, const std::vector<Shard>& want,
                                    const Options& options = {}) {
    return {get(), have, want, options};
  }

  template <Output Data>
  [[nodiscard]] Window<std::ranges::range_value_t<Data>> window(Data&& memory, const Options& options = {}) {
    return {get(), memory, options};
  }

 private:
  struct Destroyer {
    void operator()(unisono_comm* comm) const noexcept { unisono_comm_destroy(comm); }
  };
  using Handle = std::unique_ptr<unisono_comm, Destroyer>;

  explicit Communicator(Handle comm) noexcept : comm_(std::move(comm)) {}

  static unisono_comm_options native(const CommunicatorOptions& options, int rank = 0, int size = 0) {
    unisono_comm_options result{};
    result.size = sizeof result;
    result.name = options.name;
    result.timeout = options.timeout.count();
    result.mixed_placement = int{options.mixed_placement};
    result.joinable = int{options.joinable};
    result.enqueue_ahead = int{options.enqueue_ahead};
    result.stops_streams = int{options.stops_streams};
    result.rank = rank;
    result.rank_count = size;
    return result;
  }

  void create(const unisono_comm_options& options) {
    unisono_comm* comm = nullptr;
    unisono::check(unisono_comm_create(&options, &comm));
    comm_.reset(comm);
  }

  template <class Function, class... Arguments>
  Communicator derive(const CommunicatorOptions& options, Function* function, Arguments... arguments) {
    const unisono_comm_options chosen = native(options);
    unisono_comm* comm = nullptr;
    unisono::check(function(get(), arguments..., &chosen, &comm));
    return adopt(comm);
  }

  // `function` takes the places for a communicator and for the calls that all have finished.
  template <class Function>
  static Survivors succeed(const Function& function);

  static Options for_one_value() {
    if (unisono_group_depth() == 0) return {.memory = Memory::host};
    throw Error(UNISONO_INVALID_ARGUMENT, "unisono: a call that returns its result cannot be part of a group");
  }

  void require_fit(const char* buffer, std::size_t length, const Blocks& blocks) const {
    detail::require_length("array of counts", blocks.counts.size(), size());
    if (!blocks.offsets.empty()) detail::require_length("array of offsets", blocks.offsets.size(), size());
    for (std::size_t block = 0, end = 0; block < blocks.counts.size(); ++block) {
      end = (blocks.offsets.empty() ? end : blocks.offsets[block]) + blocks.counts[block];
      if (blocks.counts[block] != 0 && end > length) detail::require_length(buffer, length, end);
    }
  }

  Handle comm_;
};

struct Communicator::Survivors {
  Communicator communicator;
  std::uint64_t finished_by_all;
};

template <class Function>
Communicator::Survivors Communicator::succeed(const Function& function) {
  unisono_comm* comm = nullptr;
  std::uint64_t finished_by_all = 0;
  unisono::check(function(&comm, &finished_by_all));
  return {adopt(comm), finished_by_all};
}

inline Communicator::Survivors Communicator::shrink(Seconds patience, const CommunicatorOptions& options) {
  const unisono_comm_options chosen = native(options);
  return succeed([&](auto... results) { return unisono_comm_shrink(get(), patience.count(), &chosen, results...); });
}

inline Communicator::Grown Communicator::grow(int most_ranks, const CommunicatorOptions& options) {
  const unisono_comm_options chosen = native(options);
  return succeed([&](auto... results) { return unisono_comm_grow(get(), most_ranks, &chosen, results...); });
}

inline Communicator::Grown Communicator::join(int rank, const CommunicatorOptions& options) {
  const unisono_comm_options chosen = native(options);
  return succeed([&](auto... results) { return unisono_comm_join(&chosen, rank, results...); });
}

inline Communicator::Grown Communicator::join(const Id& id, int rank, const CommunicatorOptions& options) {
  unisono_comm_options chosen = native(options);
  chosen.id = &id;
  return succeed([&](auto... results) { return unisono_comm_join(&chosen, rank, results...); });
}
// NOLINTEND(readability-make-member-function-const)

}  // namespace unisono
