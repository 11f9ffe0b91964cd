// Resharding for unisono.hpp. reshard.h states the contract.
#pragma once

#include <span>
#include <unisono/calls.hpp>
#include <vector>

namespace unisono {

// Where a shard lies in its tensor and in its buffer, in elements. See unisono_shard, whose NULL is empty here.
struct ShardLayout {
  std::vector<std::size_t> shape{};
  std::vector<std::size_t> whole_shape{};
  std::vector<std::size_t> corner{};
  std::vector<std::size_t> strides{};
};

// A box of a named tensor. It does not own its buffer, which begins with the element at the corner.
class Shard {
 public:
  template <Buffer Data>
    requires std::ranges::borrowed_range<Data>
  Shard(std::string name, Data&& data, ShardLayout layout)
      : name_(std::move(name)),
        data_(std::ranges::data(data)),
        type_(detail::kTypeOf<Data>),
        is_writable_(Output<Data>),
        layout_(std::move(layout)),
        strides_(layout_.strides.begin(), layout_.strides.end()) {
    require_fit(std::ranges::size(data));
  }

 private:
  friend class ReshardPlan;

  [[noreturn]] void reject(const std::string& problem) const {
    throw Error(UNISONO_INVALID_ARGUMENT, "unisono: a shard of \"" + name_ + "\" " + problem);
  }

  void require_fit(std::size_t length) const {
    const std::vector<std::size_t>& shape = layout_.shape;
    for (const auto* list : {&layout_.whole_shape, &layout_.corner, &layout_.strides}) {
      if (!list->empty() && list->size() != shape.size()) reject("has lists of different lengths in its layout");
    }
    std::size_t count = 1;
    std::size_t reach = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      count *= shape[axis];
      if (!strides_.empty()) reach += (shape[axis] - 1) * layout_.strides[axis];
    }
    if (strides_.empty() ? length != count : count != 0 && length < reach) {
      reject("has " + std::to_string(length) + " elements, but its layout needs " +
             std::to_string(strides_.empty() ? count : reach));
    }
  }

  [[nodiscard]] unisono_shard native() const {
    const auto or_null = [](const auto& list) { return list.empty() ? nullptr : list.data(); };
    return {name_.c_str(),
            const_cast<void*>(data_),
            type_,
            int(layout_.shape.size()),
            layout_.shape.data(),
            or_null(layout_.whole_shape),
            or_null(layout_.corner),
            or_null(strides_)};
  }

  std::string name_;
  const void* data_;
  unisono_type type_;
  bool is_writable_;
  ShardLayout layout_;
  std::vector<std::ptrdiff_t> strides_;
};

// Communicator::reshard makes one.
class ReshardPlan {
 public:
  ReshardPlan(unisono_comm* comm, const std::vector<Shard>& have, const std::vector<Shard>& want,
              const Options& options = {}) {
    std::vector<unisono_shard> all;
    all.reserve(have.size() + want.size());
    for (const Shard& shard : have) all.push_back(shard.native());
    for (const Shard& shard : want) {
      if (!shard.is_writable_) shard.reject("is wanted, but its buffer is const");
      all.push_back(shard.native());
    }
    unisono_reshard* plan = nullptr;
    const auto create = [&](const unisono_options* native) {
      return unisono_reshard_create(comm, all.data(), have.size(), all.data() + have.size(), want.size(), native,
                                    &plan);
    };
    detail::call(options, &create);
    plan_.reset(plan);
  }

  // NOLINTNEXTLINE(readability-make-member-function-const): it changes the state behind the handle.
  void run(bool changes_only = false, const Options& options = {}) {
    detail::call(options, unisono_reshard_run, get(), int{changes_only});
  }

  [[nodiscard]] std::uint64_t sent_bytes() const noexcept { return unisono_reshard_sent_bytes(get()); }
  [[nodiscard]] unisono_reshard* get() const noexcept { return plan_.get(); }

 private:
  struct Destroyer {
    void operator()(unisono_reshard* plan) const noexcept { unisono_reshard_destroy(plan); }
  };

  std::unique_ptr<unisono_reshard, Destroyer> plan_;
};

}  // namespace unisono
