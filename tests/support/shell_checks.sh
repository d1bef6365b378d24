# shellcheck shell=bash
# What the tests that run programs share. They work in a folder of their own.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit 1
unset TAPEWATCH_PROFILE TAPEWATCH_ISA

failure() {
  printf 'FAILED: %s\n' "$1"
  cat output
  exit 1
}

# Both put what the command printed into the file `output`.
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
