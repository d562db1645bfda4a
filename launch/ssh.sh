#!/usr/bin/env bash
# Trains on the hosts of a hostfile, and goes on from the last checkpoint if the job fails:
#   launch/ssh.sh hostfile.example runs/cnn --model cnn
# With MIN_RANKS=4, it goes on without hosts that die, as long as 4 ranks are left.
# Each host must let you in by ssh without a password, and have this folder and this Python.
set -euo pipefail

hostfile=${1:?usage: ssh.sh HOSTFILE RUN_FOLDER [flags of the train command]}
out=${2:?usage: ssh.sh HOSTFILE RUN_FOLDER [flags of the train command]}
shift 2

hosts=(--hostfile "$hostfile" ${MIN_RANKS:+--min-ranks "$MIN_RANKS"})

# A few seconds of checks show a host that is set up differently from the others.
kelpdist launch "${hosts[@]}" -- python -m kelpdist doctor
exec kelpdist launch "${hosts[@]}" --max-restarts 3 -- \
    python -m kelpdist.train --out "$out" "$@"
