#!/usr/bin/env bash
# Everything that needs a GPU, in under 8 minutes on a host with 16 cores. Arguments go to `python -m bench`.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export XLA_PYTHON_CLIENT_PREALLOCATE=false

"$python" -m bench --gpu --out results/bench-gpu "$@"
measured=$?
timeout 165 "$python" -m levis_jax doctor &
timeout 165 "$python" -m pytest --optimised --numprocesses=auto --maxprocesses=14 --dist=worksteal -q -m device
tested=$?
wait $! && exit $((measured || tested))
