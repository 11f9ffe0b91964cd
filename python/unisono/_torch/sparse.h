#pragma once

#include <c10/util/hash.h>

#include <numeric>

#include "batch.h"

namespace unisono::pytorch {

// Reduces a COO tensor in place. The ranks trade their indices, and then reduce the rows that any of them has, with
// zeros for the missing ones. So the values are those of a dense all-reduce.
inline unisono_status all_reduce_sparse(unisono_comm* comm, const at::Tensor& data, unisono_op op,
                                        const unisono_options* options) {
  const at::NoGradGuard untracked;
  const at::Tensor own = data.to(at::kCPU).coalesce();
  const int64_t dimensions = own.sparse_dim();
  const size_t ranks = unisono_comm_size(comm);

  struct Header {
    size_t indices;
    size_t shape;
  };
  const Header header{size_t(own._indices().numel()), c10::get_hash(own.sizes().vec(), dimensions)};
  std::vector<Header> headers(ranks);
  unisono_status status = unisono_all_gather(comm, &header, headers.data(), sizeof header, UNISONO_UINT8, options);
  if (status != UNISONO_OK) return status;
  std::vector<size_t> counts;
  for (const Header& theirs : headers) {
    TORCH_CHECK_VALUE(theirs.shape == header.shape,
                      "unisono: the sparse tensor's shape differs between ranks. Here it is ", own.sizes(), ", with ",
                      dimensions, " sparse dimensions.");
    counts.push_back(theirs.indices);
  }

  const int64_t rows = int64_t(std::reduce(counts.begin(), counts.end())) / std::max<int64_t>(1, dimensions);
  const at::Tensor own_indices = own._indices().t().contiguous();
  const at::Tensor indices = at::empty({dimensions == 0 ? 1 : rows, dimensions}, own_indices.options());
  status = unisono_all_gatherv(comm, own_indices.const_data_ptr(), indices.data_ptr(), counts.data(), nullptr,
                               UNISONO_INT64, options);
  if (status != UNISONO_OK) return status;

  std::vector<int64_t> shape = own._values().sizes().vec();
  shape.front() = indices.size(0);
  const at::Tensor all = at::_sparse_coo_tensor_unsafe(at::cat({own._indices(), indices.t()}, 1),
                                                       at::cat({own._values(), own._values().new_zeros(shape)}),
                                                       own.sizes(), own.options())
                             .coalesce();
  const at::Tensor values = all._values().contiguous();
  status = unisono_all_reduce(comm, values.data_ptr(), values.data_ptr(), values.numel(), reducible_type_of(values), op,
                              options);
  if (status != UNISONO_OK) return status;
  all._values().copy_(values);
  data.copy_(all.to(data.device()));
  return UNISONO_OK;
}

}  // namespace unisono::pytorch
