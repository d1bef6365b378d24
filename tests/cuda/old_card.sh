#!/usr/bin/env bash
# usage: old_card.sh CMAKE ROOT NVCC
# With a card that is too old, TAPEWATCH_CUDA=AUTO builds for the CPU and says why.
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"
cmake=$1 root=$2

# CUDA 13 refuses old cards by itself. This acts as CUDA 12 does on a machine with the card $CARD.
cat >nvcc <<END
#!/usr/bin/env bash
[[ " \$* " == *" -arch=native "* ]] || exec "$3" "\$@"
while ((\$# > 0)) && [[ \$1 != -include ]]; do shift; done
exec c++ -E -x c++ -D__CUDA_ARCH__="\$CARD" "\${2:-/dev/null}"
END
chmod +x nvcc

# usage: configure CARD [ARGUMENT...]
configure() {
  rm -rf build
  succeeds "$cmake" -S "$root/cmake/probe" -B build -DTAPEWATCH_CUDA=ON
  succeeds env CARD="$1" "$cmake" build -DTAPEWATCH_CUDA=AUTO -DCUDAToolkit_NVCC_EXECUTABLE="$PWD/nvcc" "${@:2}"
}

configure 610
shows 'built without CUDA.*needs a GPU of compute capability 7.5'
configure 750
lacks 'built without CUDA'
configure 610 -DCMAKE_CUDA_ARCHITECTURES=80
lacks 'built without CUDA'
