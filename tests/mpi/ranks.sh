#!/usr/bin/env bash
# usage: ranks.sh MPIEXEC RANKS_PROGRAM VOLUME
# Runs ranks on this machine, over TCP on the loopback interface.
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"
mpiexec=$1 program=$2 volume=$3
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1
export OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0 # MPI frees little at its end

# A hang ends with a status that `refuses` does not accept.
on_ranks() { timeout --signal=KILL 120 "$mpiexec" -n "$@"; }

for name in train train_on_device; do
  succeeds on_ranks 2 "$program" $name
  grep 'largest difference' output
  shows '^Communication: mpi::average_gradients at ranks.cpp:[0-9]+'
done
succeeds on_ranks 3 "$program" mix
succeeds on_ranks 2 "$program" own
succeeds "$program" mix

refuses on_ranks 2 "$program" shapes
shows 'disagree on tensor 0: rank 0 has weight float32 \[4, 3\], and rank 1 has weight float32 \[5, 3\] \(at .*ranks.cpp'
refuses on_ranks 2 "$program" count
shows 'rank 0 has 2 tensors, and rank 1 has 1'
refuses on_ranks 2 "$program" calls
shows 'rank 0 calls average, and rank 1 calls barrier'
refuses on_ranks 2 "$program" argument
shows 'on rank 1: tensor 0 is undefined'
refuses on_ranks 3 "$program" early
shows 'rank 1 has left its World'
refuses on_ranks 3 "$program" crash_slowly
shows 'rank 1 has left its World'
shows 'a planned fault'
refuses on_ranks 2 "$program" crash_unseen
shows 'a planned fault'

succeeds on_ranks 2 env TAPEWATCH_PROFILE=run.json "$volume" --size 12 --steps 30
loss_halves
shows '^2 ranks'
shows '^Communication'
shows conv3d run.json
shows conv3d run.rank1.json
