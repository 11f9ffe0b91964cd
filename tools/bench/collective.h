// What the benchmark knows of each collective, and of each pattern of messages.
#pragma once

#include <unisono/unisono.h>

#include <span>

namespace unisono::tools {

struct Place {
  int rank;
  int ranks;
  int root;
};

struct Arguments : Place {
  unisono_comm* comm;
  const void* in;
  void* out;
  size_t count;  // Of one block.
  const size_t* counts;
  const size_t* offsets;
  unisono_type type;
  unisono_op op;
  int step;
  const unisono_options* options;
};

enum class BlockCount { none, one, two, per_rank };

enum class Placement { either, in_place, out_of_place };

enum class Reduction { none, of_all, of_prefix };

// A block of output is made of the inputs of `ranks` ranks from `first` on. With none, it must stay as it was.
struct Origin {
  int first = 0;
  int ranks = 0;
  int input_block = 0;
};

struct Collective {
  const char* name;
  BlockCount input = BlockCount::one;
  BlockCount output = BlockCount::one;
  Placement placement = Placement::either;
  Reduction reduction = Reduction::none;
  bool rooted = false;
  int steps = 1;  // Calls that follow each other. The time is that of one.
  Origin (*origin)(const Place& place, int block) = nullptr;
  // Bus bandwidth over algorithm bandwidth, as nccl-tests define it.
  double (*bus_factor)(double ranks);
  // The bytes that all ranks together must read and write, over the size.
  double (*traffic)(double ranks);
  unisono_status (*call)(const Arguments& arguments);
};

std::span<const Collective> collectives();

}  // namespace unisono::tools
