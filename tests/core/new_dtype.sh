#!/usr/bin/env bash
# usage: new_dtype.sh ROOT COMPILER [FLAG...]
# A ScalarType that lacks its case in dispatch() or its row of traits must not compile, even without warnings.
set -euo pipefail
root=$1
compile=("${@:2}" -std=c++20 -fsyntax-only -I. -I"$root" -I"$root/include" "$root/core/dtype.cpp")
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"

succeeds "${compile[@]}"

# These copies come first on the include path.
mkdir tapewatch core
sed '/^enum class ScalarType/s/ };/, Novel };/' "$root/include/tapewatch/dtype.h" >tapewatch/dtype.h
refuses "${compile[@]}"
shows Novel

sed 's/^ *TW_CASE(kBool, bool);/& TW_CASE(ScalarType::Novel, short);/' "$root/core/dtype.h" >core/dtype.h
refuses "${compile[@]}"
shows 'constant'
