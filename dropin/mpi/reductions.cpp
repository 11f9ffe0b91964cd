#include "mpi/intercept.h"

namespace unisono::dropin {
namespace {

// None if the call is handed down.
std::optional<Reduction> reduction_of(Call& call, MPI_Datatype type, MPI_Op op) {
  const std::optional<Reduction> reduction = call.is_ours() ? reduction_for(type, op) : std::nullopt;
  if (!reduction && call.is_ours()) latest_refusal.emplace(type, op);
  if (!reduction) call.hand_down(Verdict::type_or_operator);
  return reduction;
}

// `rest` are the arguments behind the operator.
template <auto Ours, class... Rest>
void reduce_whole(const void*& in, void*& out, MPI_Count count, MPI_Datatype type, MPI_Op op, Call& call,
                  bool has_input, bool has_output, Rest... rest) {
  const std::optional<Reduction> reduction = reduction_of(call, type, op);
  const bool in_place = in == MPI_IN_PLACE;
  if (!reduction) {
    call.stage(has_input, Use::read, in, type, count);
    return call.stage(has_output, Use::both, out, type, count);
  }
  if (in_place && !has_output) throw BadArgument();
  std::byte* const to =
      has_output ? call.elements_of(out, type, count, *reduction, in_place ? Use::both : Use::written) : nullptr;
  const std::byte* const from = in_place ? to : call.elements_of(in, type, count, *reduction, Use::read);
  call.run(Ours, from, to, size_t(count) * reduction->elements, reduction->type, reduction->op, rest...);
}

void all_reduce(const void*& in, void*& out, MPI_Count count, MPI_Datatype type, MPI_Op op, Call& call) {
  reduce_whole<unisono_all_reduce>(in, out, count, type, op, call, true, true);
}

void scan(const void*& in, void*& out, MPI_Count count, MPI_Datatype type, MPI_Op op, Call& call) {
  reduce_whole<unisono_scan>(in, out, count, type, op, call, true, true);
}

void exscan(const void*& in, void*& out, MPI_Count count, MPI_Datatype type, MPI_Op op, Call& call) {
  reduce_whole<unisono_exscan>(in, out, count, type, op, call, true, call.peers.rank != 0 || in == MPI_IN_PLACE);
}

void reduce(const void*& in, void*& out, MPI_Count count, MPI_Datatype type, MPI_Op op, int root, Call& call) {
  reduce_whole<unisono_reduce>(in, out, count, type, op, call, call.is_member(root), call.is_root(root), root);
}

struct Scattering {
  Reduction reduction;
  const std::byte* in;
  std::byte* out;
};

// `total` and `own` count the elements of the input and of this rank's result. None if the call is handed down.
std::optional<Scattering> prepare_scattering(const void*& in, void*& out, MPI_Count total, MPI_Count own,
                                             MPI_Datatype type, MPI_Op op, Call& call) {
  const std::optional<Reduction> reduction = reduction_of(call, type, op);
  if (!reduction) {
    call.stage(true, Use::both, out, type, in == MPI_IN_PLACE ? total : own);
    call.stage(true, Use::read, in, type, total);
    return std::nullopt;
  }
  const std::byte* const from = call.elements_of(in == MPI_IN_PLACE ? out : in, type, total, *reduction, Use::read);
  std::byte* const to = call.elements_of(out, type, own, *reduction, Use::written);
  if (from != to || call.peers.rank == 0) return Scattering{*reduction, from, to};
  // In place, MPI wants the result at the front, and the rest of the input as it was.
  const size_t bytes = own * reduction->elements * unisono_type_size(reduction->type);
  std::byte* const result = call.scratch(bytes);
  call.afterwards([=] { cuda::copy(to, result, bytes); });
  return Scattering{*reduction, from, result};
}

void reduce_scatter_block(const void*& in, void*& out, MPI_Count count, MPI_Datatype type, MPI_Op op, Call& call) {
  if (const auto ready = prepare_scattering(in, out, count * call.peers.size, count, type, op, call)) {
    const Reduction& reduction = ready->reduction;
    call.run(unisono_reduce_scatter, ready->in, ready->out, size_t(count) * reduction.elements, reduction.type,
             reduction.op);
  }
}

void reduce_scatter(const void*& in, void*& out, Integers counts, MPI_Datatype type, MPI_Op op, Call& call) {
  MPI_Count total = 0;
  for (int rank = 0; rank < call.peers.size; ++rank)
    total += counts && counts[rank] >= 0 ? counts[rank] : throw BadArgument();
  if (const auto ready = prepare_scattering(in, out, total, counts[call.peers.rank], type, op, call)) {
    const Reduction& reduction = ready->reduction;
    const std::span lengths = call.array(call.peers.size);
    for (size_t rank = 0; rank < lengths.size(); ++rank) lengths[rank] = counts[rank] * reduction.elements;
    call.run(unisono_reduce_scatterv, ready->in, lengths.data(), nullptr, ready->out, reduction.type, reduction.op);
  }
}

}  // namespace

REDUCTIONS(DEFINE_FORMS, 1, , int)
REDUCTIONS(DEFINE_FORMS, 1, _c, MPI_Count)

// Whatever Unisono refuses here, it has not begun.
int entry::Reduce_local(const void* left, void* right, int count, MPI_Datatype type, MPI_Op op) {
  const auto hand_down = [&] { return underneath.Reduce_local(left, right, count, type, op); };
  if (job_verdict != Verdict::served || count < 0 || left == MPI_IN_PLACE || right == MPI_IN_PLACE) return hand_down();
  try {
    const std::optional<Reduction> reduction = reduction_for(type, op);
    if (reduction && !reduction->is_padded &&
        unisono_reduce_local(left, right, size_t(count) * reduction->elements, reduction->type, reduction->op,
                             nullptr) == UNISONO_OK)
      return MPI_SUCCESS;
  } catch (...) {
    return raise(MPI_COMM_SELF, std::current_exception());
  }
  const auto stage = [&](Call& call) {
    call.stage(true, Use::read, left, type, count);
    call.stage(true, Use::both, right, type, count);
    return 0;
  };
  return stage_and_hand_down({Function::none, Form::blocking, MPI_COMM_SELF, nullptr}, stage, hand_down);
}

}  // namespace unisono::dropin
