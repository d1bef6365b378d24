#!/usr/bin/env bash
# usage: planted_bugs.sh PROGRAM
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../../support/shell_checks.sh"
ulimit -c 0

caught=0
while read -r name message; do
  succeeds "$1" "$name"
  if { "$1" "$name" bug >output 2>&1; } 2>/dev/null; then failure "$name was not caught"; fi
  grep -Eq -- "$message" output || failure "$name: expected /$message/"
  caught=$((caught + 1))
done < <("$1")
((caught >= 29)) || failure "only $caught cases were listed"
echo "$caught planted bugs were caught."
