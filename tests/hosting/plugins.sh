#!/usr/bin/env bash
# usage: plugins.sh PLUGIN_HOST OWN_PLUGIN GUEST GUEST
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"
host=$1 own=$2
shift 2

for number in {1..12}; do cp "$own" "copy$number.so"; done
succeeds "$host" copies ./copy*.so
[[ $(grep -cx 'curvature 2' output) == 25 ]] || failure "expected 25 right results"

for profile in 0 run.json; do
  succeeds env TAPEWATCH_PROFILE=$profile "$host" guests "$own" "$@"
  lacks 'still loaded'
  for guest in guest_a guest_b; do
    shows "backward of exp: .* changed in place .*$guest/plugin.cpp:"
    [[ $profile == 0 ]] || shows "\"file\": \".*$guest/plugin.cpp\"" run.json
  done
done
