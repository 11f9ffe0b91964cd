#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace unisono::python {
namespace {

using Extents = std::vector<size_t>;

// An array with any strides, which it keeps alive.
struct NativeShard {
  NativeShard(std::string tensor, nb::handle source, bool writable, std::optional<int> as_type,
              std::optional<Extents> whole, std::optional<Extents> start)
      : name(std::move(tensor)), array(import_array(source, writable)) {
    const std::optional<unisono_type> found = as_type ? unisono_type(*as_type) : type_of(array.dtype());
    if (!found) throw nb::type_error("has an element type that Unisono lacks");
    type = *found;
    if (array.itemsize() != unisono_type_size(type)) throw nb::value_error("is viewed as a type of another size");
    require_usable_device(array);
    shape.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
    strides.assign(array.stride_ptr(), array.stride_ptr() + array.ndim());
    whole_shape = std::move(whole).value_or(shape);
    corner = std::move(start).value_or(Extents(shape.size()));
    if (whole_shape.size() != shape.size() || corner.size() != shape.size())
      throw nb::value_error("has another number of dimensions than its whole shape or its corner");
  }

  static nb::ndarray<nb::ro> import_array(nb::handle source, bool writable) {
    if (nb::ndarray<> any; nb::try_cast(source, any, false)) return nb::ndarray<nb::ro>(any);
    nb::ndarray<nb::ro> constant;
    if (!nb::try_cast(source, constant, false)) throw nb::type_error("is not an array with DLPack or a buffer");
    if (writable) throw nb::value_error("is read-only");
    return constant;
  }

  std::string name;
  nb::ndarray<nb::ro> array;
  unisono_type type{};
  Extents shape;
  Extents whole_shape;
  Extents corner;
  std::vector<ptrdiff_t> strides;
};

using NativeShards = std::vector<const NativeShard*>;

std::vector<unisono_shard> describe_shards(const NativeShards& shards) {
  std::vector<unisono_shard> described;
  described.reserve(shards.size());
  for (const NativeShard* one : shards) {
    described.push_back({one->name.c_str(), const_cast<void*>(one->array.data()), one->type, int(one->shape.size()),
                         one->shape.data(), one->whole_shape.data(), one->corner.data(), one->strides.data()});
  }
  return described;
}

// Its functions take the communicator's handle, so that a plan does not keep that from closing.
struct NativePlan {
  NativePlan(const Handle& handle, const NativeShards& have, const NativeShards& want, double timeout) {
    const std::vector<unisono_shard> had = describe_shards(have);
    const std::vector<unisono_shard> wanted = describe_shards(want);
    unisono_reshard* made = nullptr;
    take_turn(handle, timeout, [&](unisono_comm* comm, const unisono_options* options) {
      return unisono_reshard_create(comm, had.data(), had.size(), wanted.data(), wanted.size(), options, &made);
    });
    plan.reset(made, unisono_reshard_destroy);
  }

  void run(const Handle& handle, bool changes_only, uintptr_t stream, double timeout) const {
    take_turn(
        handle, timeout,
        [&](unisono_comm* /*comm*/, const unisono_options* options) {
          return unisono_reshard_run(plan.get(), int{changes_only}, options);
        },
        stream);
  }

  std::shared_ptr<unisono_reshard> plan;
};

}  // namespace

void bind_reshard(nb::module_& module) {
  using nb::arg;
  nb::class_<NativeShard>(module, "Shard")
      .def(
          nb::init<std::string, nb::handle, bool, std::optional<int>, std::optional<Extents>, std::optional<Extents>>(),
          arg(), arg().none(), arg(), arg().none(), arg().none(), arg().none());
  nb::class_<NativePlan>(module, "ReshardPlan")
      .def(nb::init<const Handle&, const NativeShards&, const NativeShards&, double>())
      .def("run", &NativePlan::run)
      .def("sent_bytes", [](const NativePlan& self) { return unisono_reshard_sent_bytes(self.plan.get()); });
}

}  // namespace unisono::python
