#!/bin/sh
# usage: iree_test.sh FOLDER_OF_LIBNCCL
# Runs collectives.mlir on two ranks of one GPU. IREE's ranks meet through MPI. It needs the commands of the PyPI
# packages iree-base-compiler and iree-base-runtime.
set -eu
module=$(mktemp)
trap 'rm "$module"' EXIT
# The sed mends IREE 3.14, which gives all_gather the output's count. Without it, NCCL itself returns wrong values.
iree-compile "$(dirname "$0")/collectives.mlir" --iree-hal-target-device=cuda --compile-to=hal |
  sed '/all_gather/s/count(%c8)/count(%c4)/' |
  iree-compile - --iree-hal-target-device=cuda --compile-from=hal -o "$module"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader NCCL_SOCKET_IFNAME=lo
export LD_LIBRARY_PATH="$1:${LD_LIBRARY_PATH:-}" LD_PRELOAD=libnccl.so
run="iree-run-module --device=cuda://0 --cuda_use_streams=true --function=main --module=$module"
all='--expected_output=8xf32=1,2,3,4,10,20,30,40' sum='--expected_output=4xf32=11,22,33,44'
# shellcheck disable=SC2086
timeout -k 1 60 mpirun -n 1 $run --input=4xf32=1,2,3,4 $sum $all --expected_output=4xf32=1,2,10,20 \
  : -n 1 $run --input=4xf32=10,20,30,40 $sum $all --expected_output=4xf32=3,4,30,40
