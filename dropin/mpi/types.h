// What MPI's datatypes and operators are to Unisono.
#pragma once

#include <optional>
#include <unisono/unisono.hpp>

#include "mpi/underneath.h"

namespace unisono::dropin {

// An argument that the MPI underneath will refuse, with the error that the standard has for it.
struct BadArgument : std::exception {};

struct Reduction {
  unisono_type type;
  unisono_op op;
  uint8_t elements;   // Of Unisono's type in one of MPI's.
  uint8_t alignment;  // That Unisono needs.
  bool is_padded;     // In memory. Unisono then works on packed copies.
};

// MPI gives all ranks of a reduction the same type and operator, so all get the same answer.
std::optional<Reduction> reduction_for(MPI_Datatype type, MPI_Op op);

// For the usual predefined types. It accepts any handle, since that of an empty buffer may be invalid.
bool is_known_to_begin_at_its_address(MPI_Datatype type);

struct Shape {
  Shape() = default;
  explicit Shape(MPI_Datatype type);

  MPI_Count size = 0;
  MPI_Count extent = 0;
  MPI_Count first = 0;  // Where an element's bytes begin, and how far they reach from there.
  MPI_Count reach = 0;
  bool is_dense = true;    // Its bytes lie in order, with no gaps.
  bool is_padded = false;  // It would be dense but for a gap at its end, and is predefined.
};

}  // namespace unisono::dropin
