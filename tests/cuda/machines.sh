#!/usr/bin/env bash
# usage: machines.sh VOLUME OFF|ON|EMULATED
# What a program does on machines with and without a device.
set -euo pipefail
# shellcheck source=tests/shell_checks.sh
source "$(dirname "$0")/../shell_checks.sh"
volume=$1 mode=$2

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
    ;;
esac

# A program that stays on the CPU loads none of NVIDIA's libraries.
succeeds env LD_DEBUG=files "$volume" --size 4 --steps 1
shows 'file=libc\.so'
lacks 'libcu(da|blas|dnn)'

if [[ $mode == OFF ]] || { [[ $mode == ON ]] && ! nvidia-smi -L >/dev/null 2>&1; }; then exit 0; fi
succeeds "$volume" --size 9 --steps 4
awk '/^step/ { print $4 }' output >expected
succeeds "$volume" --size 9 --steps 4 --device cuda
awk '/^step/ { print $4 }' output | paste - expected |
  awk '$1 - $2 > 2e-5 || $2 - $1 > 2e-5 || $1 !~ /^[0-9]/ { wrong = 1 } END { exit wrong || NR != 4 }' ||
  failure "the losses differ from the CPU's: $(tr '\n' ' ' <expected)"
shows 'tapewatch \| cuda:0'
shows 'block1 +conv3d weight.* direct'
lacks '.{101}'
lacks 'kinds|  set-up$'
