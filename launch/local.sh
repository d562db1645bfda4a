#!/usr/bin/env bash
# Trains on this machine, with a rank on each core, or as many as RANKS says:
#   RANKS=4 launch/local.sh --model cnn --out runs/cnn
# Ctrl-C saves and stops, and the same command goes on from there.
set -euo pipefail

exec kelpdist launch ${RANKS:+-n "$RANKS"} -- python -m kelpdist.train "$@"
