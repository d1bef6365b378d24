#!/usr/bin/env bash
# usage: pinn.sh PINN
set -euo pipefail
# shellcheck source=tests/support/shell_checks.sh
source "$(dirname "$0")/../support/shell_checks.sh"
pinn=$1

# A high viscosity gives a smooth solution, which takes few points and steps.
succeeds "$pinn" --viscosity 0.2 --points 200 --steps 50 --iterations 200
shows 'after L-BFGS, the relative L2 error is 0\.[0-9]+%'
shows 'main.cpp:[0-9]+ '
lacks '.{101}'

refuses "$pinn" --viscosity 0
shows 'pinn: --viscosity'
