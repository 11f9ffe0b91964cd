// Each rank passes four floats, and gets their sum over two ranks, both ranks' values, and one half from each rank.
func.func @main(%mine: tensor<4xf32>) -> (tensor<4xf32>, tensor<8xf32>, tensor<4xf32>) {
  %world = flow.channel.default : !flow.channel
  %four = tensor.empty() : tensor<4xf32>
  %eight = tensor.empty() : tensor<8xf32>
  %other_four = tensor.empty() : tensor<4xf32>
  %sum = flow.collective.all_reduce sum, f32, %four, %mine, %world
      : (tensor<4xf32>, tensor<4xf32>, !flow.channel) -> %four as tensor<4xf32>
  %all = flow.collective.all_gather f32, %eight, %mine, %world
      : (tensor<8xf32>, tensor<4xf32>, !flow.channel) -> %eight as tensor<8xf32>
  %traded = flow.collective.all_to_all f32, %other_four, %mine, %world
      : (tensor<4xf32>, tensor<4xf32>, !flow.channel) -> %other_four as tensor<4xf32>
  return %sum, %all, %traded : tensor<4xf32>, tensor<8xf32>, tensor<4xf32>
}
