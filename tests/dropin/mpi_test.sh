#!/bin/sh
# usage: mpi_test.sh LAUNCHER DROP_IN PROGRAM [gpu]
# Runs three preloaded ranks in a private network.
set -eu
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_btl=self,vader HYDRA_IFACE=lo UCX_TLS=self,posix \
  UNISONO_TIMEOUT=60 PATH="$PATH:/usr/sbin:/sbin"
# MPICH 4.0 itself hangs when it pipelines an Allgatherv whose types differ in extent.
export MPIR_CVAR_ALLGATHERV_PIPELINE_MSG_SIZE=0
launcher=$1 drop_in=$2 program=$3
shift 3
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' - \
  timeout -k 1 200 "$launcher" -n 3 env LD_PRELOAD="$drop_in" "$program" --gtest_brief=1 "$@"
