# shellcheck shell=bash
# Helpers for the shell tests. Sourcing this file changes to a new temporary directory.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1
unset TAPEWATCH_PROFILE TAPEWATCH_ISA

failure() {
  printf 'FAILED: %s\n' "$1"
  cat output
  exit 1
}

# `succeeds` and `refuses` run a command, and write its stdout and stderr to the file `output`.
succeeds() { "$@" >output 2>&1 || failure "$*"; }
refuses() {
  local status=0
  "$@" >output 2>&1 || status=$?
  ((status > 0 && status < 126)) || failure "$* ended with status $status"
}

shows() { grep -Eq -- "$1" "${2:-output}" || failure "expected /$1/ in ${2:-the output}"; }
lacks() { if grep -Eq -- "$1" output; then failure "did not expect /$1/"; fi; }

loss_halves() {
  awk '/^step/ { last = $4; if (!first) first = $4 } END { exit !(last > 0 && last < first / 2) }' output ||
    failure "the loss did not fall by half"
}
