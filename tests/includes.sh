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
exit $status
