#!/usr/bin/env bash
# Trains under PBS, for as many time slices as it takes. With your Python environment active:
#   qsub launch/pbs.sh
# PBS passes no arguments, so edit the resources and the flags below. Torque wants -l nodes=2:ppn=8.
#PBS -N kelpdist
#PBS -l select=2:ncpus=8:mpiprocs=8
#PBS -l walltime=04:00:00
#PBS -j oe
#PBS -V
set -uo pipefail
cd "$PBS_O_WORKDIR" || exit

# PBS gives little warning before it kills a job, so save and stop ahead of the wall time.
kelpdist launch --hostfile "$PBS_NODEFILE" -- \
    python -m kelpdist.train --model autoencoder --out runs/pbs --time-limit 03:50:00
status=$?

# 75 means saved and paused. $0 is the copy of this script that PBS runs.
if ((status == 75)); then
    qsub "$0"
    exit
fi
exit $status
