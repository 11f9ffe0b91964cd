// What MPI's datatypes and operators are to Unisono.
#pragma once

#include <optional>

#include "mpi/peers.h"

namespace unisono::dropin {

struct Reduction {
  unisono_type type;
  unisono_op op;
};

// MPI gives all ranks of a reduction the same type and operator, so all get the same answer.
std::optional<Reduction> reduction_for(MPI_Datatype type, MPI_Op op);

struct Shape {
  Shape() = default;
  explicit Shape(MPI_Datatype type);

  MPI_Count size = 0;
  MPI_Count extent = 0;
  MPI_Count first = 0;  // Where an element's bytes begin, and how far they reach from there.
  MPI_Count reach = 0;
  bool is_dense = true;  // Its bytes lie in order, with no gaps.
};

}  // namespace unisono::dropin
