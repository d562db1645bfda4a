#!/usr/bin/env bash
# Trains under SLURM, for as many time slices as it takes. With your Python environment active:
#   sbatch --nodes 4 --ntasks-per-node 8 launch/slurm.sh --model cnn
#SBATCH --job-name kelpdist
#SBATCH --time 04:00:00
#SBATCH --requeue
#SBATCH --open-mode append
# SIGUSR1 comes to this script (B:) two minutes before the time limit. It comes on pre-emption too
# where slurm.conf has send_user_signal among its pre-emption parameters.
#SBATCH --signal B:USR1@120
set -uo pipefail

# A requeued job keeps its id, so it finds its checkpoints again.
kelpdist launch -- python -m kelpdist.train --out "runs/slurm-$SLURM_JOB_ID" "$@" &
job=$!

# The shell handles signals only while it waits for a job in the background, and stops waiting then.
warned=false
trap 'warned=true; kill -USR1 $job' USR1
trap 'kill -TERM $job' TERM
until wait $job; status=$?; ! kill -0 $job 2>/dev/null; do :; done

# 75 means saved and paused. A warning may also have come before training began.
if ((status == 75)) || { $warned && ((status != 0)); }; then
    # After scancel the ranks save too, but the job must stay cancelled.
    if [[ $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) == RUNNING ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit $status
