#!/usr/bin/env bash
# usage: page.sh TAPEWATCH UNPROFILED_PROGRAM DATA_FOLDER
# Opens the report's page in headless Chromium, where page_checks.js works it.
set -euo pipefail
checks=$(cd "$(dirname "$0")" && pwd)/page_checks.js
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"
tapewatch=$1 program=$2 data=$3
browser=$(command -v chromium || command -v chromium-browser || command -v google-chrome) || {
  echo "SKIPPED: this test needs Chromium."
  exit 77
}

# As root, Chromium starts only without its sandbox. The page is our own, and no name resolves.
open_page() {
  timeout 120 "$browser" --headless --no-sandbox --disable-gpu --user-data-dir="$PWD/browser" \
    --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom "file://$PWD/$1" 2>/dev/null >dom
  grep -a -m 1 -o '<title>[^<]*' dom
}

check_page() {
  if grep -Eq '(src|href)="|url\(|@import' "$1"; then failure "the page refers to another file"; fi
  { echo '<script>' && cat "$checks" && echo '</script>'; } >>"$1"
  succeeds open_page "$1"
  shows '<title>all checks passed$'
}

succeeds "$tapewatch" report "$data/marked_up_profile.json" -o page.html
check_page page.html
succeeds env TAPEWATCH_PROFILE=layers.html "$program" layers
check_page layers.html
