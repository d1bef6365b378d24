#!/usr/bin/env bash
# usage: symbols.sh NM INSTRUCTION_SET OBJECT...
# Fails if an instruction set's objects define a function that another set's could also define. The linker would keep
# one of the two, and a processor might then meet instructions that it lacks.
set -euo pipefail
nm=$1 set=$2
shift 2

symbols=$("$nm" --defined-only --extern-only "$@")
grep -q kInstructionSet <<<"$symbols" || { echo "The objects lack the table of kernels." && exit 1; }
# The names are mangled. clang's terminate helper only calls the runtime.
if awk '$2 ~ /^[TWi]$/ { print $3 }' <<<"$symbols" | grep -Ev "cpu${#set}$set|tapewatch_eigen_$set|^__clang_call_terminate"; then
  echo "These are shared with code for other instruction sets."
  exit 1
fi
