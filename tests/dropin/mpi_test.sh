#!/bin/sh
# usage: mpi_test.sh LAUNCHER DROP_IN PROGRAM [gpu]
# Runs three preloaded ranks in a private network.
set -eu
export UNISONO_TIMEOUT=60
# MPICH 4.0 itself hangs when it pipelines an Allgatherv whose types differ in extent.
export MPIR_CVAR_ALLGATHERV_PIPELINE_MSG_SIZE=0
launcher=$1 drop_in=$2 program=$3
shift 3
exec "$(dirname "$0")/../support/in_private_network" \
  timeout -k 1 200 "$launcher" -n 3 env LD_PRELOAD="$drop_in" "$program" --gtest_brief=1 "$@"
