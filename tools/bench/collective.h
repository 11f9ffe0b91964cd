// What the benchmark knows of each collective.
#pragma once

#include <unisono/unisono.h>

#include <span>

namespace unisono::tools {

struct Arguments {
  unisono_comm* comm;
  const void* in;
  void* out;
  size_t count;
  unisono_type type;
  unisono_op op;
  int root;
  const unisono_options* options;
};

struct Collective {
  const char* name;
  bool input_has_blocks;
  bool output_has_blocks;
  bool reduces;
  bool rooted;  // It has one buffer.
  // Bus bandwidth over algorithm bandwidth, as nccl-tests define it.
  double (*bus_factor)(double ranks);
  // The bytes that all ranks together must read and write, over the size. Zero if there is no data.
  double (*traffic)(double ranks);
  unisono_status (*call)(const Arguments& arguments);
};

std::span<const Collective> collectives();

}  // namespace unisono::tools
