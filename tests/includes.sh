#!/usr/bin/env bash
# usage: includes.sh ROOT
# A folder includes only its own headers, the public ones, and those that its row in docs/architecture.md names.
set -euo pipefail
cd "$1"

status=0 folders=0
while IFS='|' read -r _ name _ allowed _; do
  folder=${name//[\` ]/}
  [[ -d $folder ]] || continue
  permitted=$(grep -oE "\`[a-z]+\`" <<<"$allowed" | tr -d '`' | tr '\n' '|' || true)
  if grep -rnE '^#include "' "$folder" | grep -vE "#include \"(${permitted}tapewatch|$folder)/[a-z0-9_/]+\.(h|cuh|def)\"" |
    grep -E '"[^"]*/'; then
    echo "FAILED: $folder may not include that."
    status=1
  fi
  folders=$((folders + 1))
done < <(sed -n '/^## Layout/,/^## The path/p' docs/architecture.md | grep '^| `')
((folders >= 10)) || { echo "FAILED: the table has only $folders folders." && exit 1; }

# Work is counted where it is launched. The exceptions are copies between devices and a custom function's own count.
if grep -rn 'count_work(' core autograd ops nn io mpi profile cpu cuda |
  grep -vE '^(core/(frame\.h|backend/(launch\.h|raw\.cpp))|autograd/function\.cpp):'; then
  echo "FAILED: give the call a cost() instead."
  status=1
fi
exit $status
