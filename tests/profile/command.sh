#!/usr/bin/env bash
# usage: command.sh TAPEWATCH UNPROFILED_PROGRAM DATA_FOLDER
# Tests the `tapewatch` command.
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"
tapewatch=$1 program=$2 data=$3

ends_with_status() {
  local status=0
  "${@:2}" >output 2>&1 || status=$?
  ((status == $1)) || failure "${*:2} ended with status $status, not $1"
}

# usage: profile_of MS
profile_of() {
  cat <<END
{"format": "tapewatch-profile", "version": 1, "steps": 3, "backward_ms": $1, "step_backward_ms": [$1, $1, $1],
 "rows": [{"op": "sin", "file": "a/model.cpp", "line": 5, "backward_ms": $1}],
 "findings": [{"kind": "tiny-ops", "severity": "warning", "file": "a/model.cpp", "line": 5, "message": "\u001b[2J"}]}
END
}
profile_of 10 >fast.json
profile_of 13 >slow.json

succeeds env TAPEWATCH_PROFILE=run.json "$program"
succeeds "$tapewatch" report run.json
shows 'unprofiled_program.cpp:[0-9]+ +exp \[3\]'
succeeds "$tapewatch" report run.json --by line --wide
shows 'by line'
shows 'FLOPs +bytes'
shows '(exp, .*sum|sum, .*exp)'
succeeds "$tapewatch" report "$data/first_profile.json" --by scope --rows 2
shows 'other rows'
for ending in html trace.json txt json; do
  succeeds "$tapewatch" report run.json -o "out.$ending"
  shows exp "out.$ending"
done
cmp run.json out.json
shows 'x.exp\(\).sum\(\)' out.html
succeeds "$tapewatch" report run.json --no-source -o bare.html
if grep -q 'x.exp()' bare.html; then failure "--no-source left the source in"; fi

succeeds "$tapewatch" report fast.json
shows '#1 tiny-ops model.cpp:5'
lacks $'\e'
succeeds "$tapewatch" report --mute model.cpp:5 fast.json
shows 'nothing stands out'

ends_with_status 0 "$tapewatch" diff fast.json slow.json
shows '\+30% +model.cpp:5'
ends_with_status 1 "$tapewatch" diff fast.json slow.json --fail-above 20
ends_with_status 0 "$tapewatch" diff fast.json slow.json --fail-above 40
ends_with_status 0 "$tapewatch" diff slow.json fast.json --fail-above 0

head -c 500 run.json >cut.json
ends_with_status 2 "$tapewatch" diff run.json cut.json --fail-above 5
shows 'tapewatch: cannot read "cut.json": the file is truncated'
for arguments in '' 'reprot run.json' 'report' 'report run.json --by colour' 'report run.json -o missing/a.html' \
  'report run.json -o run.json' 'report run.json --mute a:b' 'diff run.json run.json --fail-above nan' \
  'diff run.json run.json --fail-above -1' $'report \e[2J'; do
  # shellcheck disable=SC2086 # several words
  ends_with_status 2 "$tapewatch" $arguments
  shows '^tapewatch: '
  lacks $'\e'
done
cmp run.json out.json

succeeds "$tapewatch" info
shows '^cpu: [0-9]+ threads'
shows 'float32 [0-9.]+ [kMGT]FLOP/s'

# script(1) gives it a terminal.
if command -v script >/dev/null; then
  succeeds env -u NO_COLOR TERM=xterm script -qec "'$tapewatch' report fast.json" /dev/null </dev/null
  shows $'\e\\[1;31m#1 tiny-ops'
  succeeds env NO_COLOR=1 TERM=xterm script -qec "'$tapewatch' report fast.json" /dev/null </dev/null
  shows '#1 tiny-ops'
  lacks $'\e'
fi
