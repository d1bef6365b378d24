#!/usr/bin/env bash
# usage: step_counts.sh EXAMPLES_FOLDER DATA_FOLDER
# What one training step of each example queues on the device, and how often the host waits for it.
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../../support/shell_checks.sh"
examples=$1 data=$2
export TAPEWATCH_EMULATOR_COUNTS=1

# usage: counts_until PATTERN STEPS EXAMPLE ARGUMENT...
counts_until() {
  succeeds "$examples/$3" "${@:4}" --device cuda --steps "$2" >&2
  sed "/^$1/,\$d" output | grep -o 'emulator: waits after [0-9]*' | awk '{ calls += $4 } END { print calls, NR }'
}

# usage: takes CALLS WAITS EXAMPLE ARGUMENT...
# The difference of two runs leaves out what happens once.
takes() {
  local calls_before waits_before calls waits
  read -r calls_before waits_before < <(counts_until "${last_line:-step   2}" 2 "${@:3}")
  read -r calls waits < <(counts_until "${last_line:-step   3}" 3 "${@:3}")
  calls=$((calls - calls_before)) waits=$((waits - waits_before))
  echo "${*:3}: $calls calls and $waits waits a step"
  ((calls == $1 && waits == $2)) || failure "expected $1 calls and $2 waits"
}

# usage: replays_as_one_graph EXAMPLE ARGUMENT...
# Looks at step 6, which comes after the recordings and the capture. Only small copies may be queued beside the graph.
replays_as_one_graph() {
  local graphs kernels calls waits
  succeeds "$examples/$1" "${@:2}" --device cuda --steps 6 --no-report
  read -r graphs kernels calls waits < <(sed -n '/^step   5/,/^step   6/p' output | awk '
    /emulator: graph of/ { graphs += 1; kernels += $4 }
    /emulator: waits after/ { waits += 1; calls += $4 }
    END { print graphs + 0, kernels + 0, calls + 0, waits + 0 }')
  echo "$*, replayed: $graphs graphs of $kernels kernels, $calls calls and $waits waits a step"
  ((graphs == 1 && kernels <= 100 && calls <= 4 && waits <= 1)) ||
    failure "expected one graph of at most 100 kernels, at most 4 calls and at most one wait"
}

# These print their loss in every step, which is one wait. Without replay, muon also checks its batch_dim.
takes 35 1 volume --size 6
takes 36 1 depthwise --size 4 --frames 2
takes 43 1 graph --batch 2 --channels 4
takes 658 2 muon --muons 4 --edge 2 --replay off
replays_as_one_graph muon --muons 4 --edge 2
# These print nothing in between. Rasterizing waits for the length of its lists, and look_at to check its arguments.
last_line=seed takes 50 0 graph --input "$data/two_cliques.safetensors"
takes 240 2 points --points 50 --size 8
