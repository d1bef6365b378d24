#!/usr/bin/env bash
# usage: machines.sh VOLUME OFF|ON|EMULATED UNPROFILED_PROGRAM
# What a program does on machines with and without a device.
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"
volume=$1 mode=$2 program=$3

refuses_cuda() {
  succeeds env "$1" "$volume" --size 4 --steps 1
  refuses env "$1" "$volume" --size 4 --device cuda
  shows "there is no device cuda:0: .*($2).*the CPU.*main.cpp:[0-9]+"
}

case $mode in
  OFF) refuses_cuda CUDA_VISIBLE_DEVICES=0 'no CUDA back end' ;;
  ON) refuses_cuda CUDA_VISIBLE_DEVICES= 'no NVIDIA driver|finds no GPU' ;;
  EMULATED)
    refuses_cuda TAPEWATCH_EMULATOR_MACHINE=no-driver 'no NVIDIA driver is installed'
    refuses_cuda TAPEWATCH_EMULATOR_MACHINE=old-driver 'driver supports CUDA 11.8'
    refuses_cuda TAPEWATCH_EMULATOR_MACHINE=no-device 'finds no GPU'
    refuses env TAPEWATCH_EMULATOR_MACHINE=second-busy "$volume" --size 4 --device cuda:1
    shows 'failed to start the device.*Another process holds it'
    refuses env TAPEWATCH_EMULATOR_MACHINE=old-card "$volume" --size 4 --device cuda
    shows 'has compute capability 6.1, and tapewatch needs 7.5; use a newer card or the CPU'
    # After main, CUDA is out of bounds. The one wait there is the emulator's own.
    succeeds env TAPEWATCH_EMULATOR_COUNTS=1 TAPEWATCH_PROFILE=profile.txt "$program" device
    shows 'ceilings: [0-9.]+ [MGT]FLOP/s' profile.txt
    [[ $(sed '1,/^ran on/d' output) == 'emulator: waits after 0 calls' ]] || failure "the device was used after main"
    ;;
esac

# A program that stays on the CPU loads none of NVIDIA's libraries.
succeeds env LD_DEBUG=files "$volume" --size 4 --steps 1
shows 'file=libc\.so'
lacks 'libcu(da|blas|dnn|solver)'

if [[ $mode == OFF ]] || { [[ $mode == ON ]] && ! nvidia-smi -L >/dev/null 2>&1; }; then exit 0; fi
succeeds env TAPEWATCH_PROFILE=1 "$program" device
shows 'tapewatch \| cuda:0'
succeeds "$volume" --size 9 --steps 4
awk '/^step/ { print $4 }' output >expected
succeeds "$volume" --size 9 --steps 4 --device cuda
awk '/^step/ { print $4 }' output | paste - expected |
  awk '$1 - $2 > 2e-5 || $2 - $1 > 2e-5 || $1 !~ /^[0-9]/ { wrong = 1 } END { exit wrong || NR != 4 }' ||
  failure "the losses differ from the CPU's: $(tr '\n' ' ' <expected)"
shows 'tapewatch \| cuda:0'
shows 'block1 +conv3d weight'
shows 'conv3d .* direct' # a long row has no room for it
lacks '.{101}'
lacks 'kinds|  set-up$'
