// The way from an entry point to the function that does a collective's work, and on to the MPI underneath.
#pragma once

#include <climits>

#include "mpi/call.h"

namespace unisono::dropin {

// Both do `work` on a Call, and `hand_down` unless that serves it. The second is for calls that are never served.
int intercept(const Occasion& occasion, Callback<Call&> work, Callback<> hand_down) noexcept;
int stage_and_hand_down(const Occasion& occasion, Callback<Call&> work, Callback<> hand_down) noexcept;

// The type and operator of this thread's latest reduction that Unisono lacks. A handle that is used again is no more
// predefined than before. It spares the next such call its Call.
inline constinit thread_local std::optional<std::pair<MPI_Datatype, MPI_Op>> latest_refusal;

// For an MPI without the large-count forms. A program that looks for them at run time finds ours, and takes them for
// the MPI's.
class Narrower {
 public:
  // The arrays have a count for each local rank, or else for each of the ranks that this one trades with.
  Narrower(MPI_Comm comm, bool is_local) : comm_(comm), is_local_(is_local) {}

  template <class T>
  auto operator()(T value) {
    if constexpr (std::is_same_v<T, MPI_Count>) {
      return narrow(value);
    } else if constexpr (std::is_same_v<T, const MPI_Count*> || std::is_same_v<T, const MPI_Aint*>) {
      return narrow_all(value);
    } else {
      return value;
    }
  }

 private:
  static int narrow(int64_t value) {
    if (value != int(value)) throw MpiError(MPI_ERR_COUNT);
    return int(value);
  }
  const int* narrow_all(Integers values);

  MPI_Comm comm_;
  bool is_local_;
  size_t arrays_ = 0;
};

template <class Narrow, class... Arguments>
int narrow_and_call(Narrow* narrow, MPI_Comm comm, bool is_local, Arguments... arguments) noexcept {
  try {
    Narrower narrower(comm, is_local);
    return narrow(narrower(arguments)...);
  } catch (...) {
    return raise(comm, std::current_exception());
  }
}

template <class Own, class... Arguments>
int call_if_there(Own* own, Arguments... arguments) {
  return own != nullptr ? own(arguments...) : MPI_ERR_UNSUPPORTED_OPERATION;
}

}  // namespace unisono::dropin

// Defines a collective's three entry points. `body` gets the buffers' addresses by reference.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define IS_REFUSED_1 latest_refusal == std::pair(type, op)
#define IS_REFUSED_0 false
#define DEFINE_FORM(reduces, body, name, c, form, request, parameters, arguments, tail_parameters, tail_arguments) \
  int entry::name##c(LIST parameters LIST tail_parameters) {                                                       \
    if (Function::name##c != Function::name && underneath.name##c == nullptr)                                      \
      return narrow_and_call(entry::name, comm, (reduces) != 0, LIST arguments LIST tail_arguments);               \
    return intercept(                                                                                              \
        {Function::name##c, Form::form, comm, request, IS_REFUSED_##reduces},                                      \
        [&](Call& call) { return body(LIST arguments call), 0; },                                                  \
        [&] { return call_if_there(underneath.name##c, LIST arguments LIST tail_arguments); });                    \
  }
#define DEFINE_FORMS(reduces, body, name, iname, c, parameters, arguments)                               \
  DEFINE_FORM(reduces, body, name, c, blocking, nullptr, parameters, arguments, (MPI_Comm comm), (comm)) \
  DEFINE_FORM(reduces, body, iname, c, nonblocking, request, parameters, arguments,                      \
              (MPI_Comm comm, MPI_Request * request), (comm, request))                                   \
  DEFINE_FORM(reduces, body, name##_init, c, persistent, request, parameters, arguments,                 \
              (MPI_Comm comm, MPI_Info info, MPI_Request * request), (comm, info, request))
// NOLINTEND(bugprone-macro-parentheses)
