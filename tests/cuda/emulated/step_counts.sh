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

# These print their loss in every step, which is one wait. muon also prints its resolutions, and checks its batch_dim.
takes 37 1 volume --size 6
takes 39 1 depthwise --size 4 --frames 2
takes 47 1 graph --batch 2 --channels 4
takes 726 3 muon --muons 4 --edge 2
# These print nothing in between. Rasterizing waits for the length of its lists, and look_at to check its arguments.
last_line=seed takes 64 0 graph --input "$data/two_cliques.safetensors"
takes 256 2 points --points 50 --size 8
