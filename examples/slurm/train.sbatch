#!/bin/bash
#SBATCH --job-name=gradwire-train
#SBATCH --ntasks=4
#SBATCH --time=30

# Trains on two servers and two workers. Submit it from a folder that every node shares, with
# gradwire on PATH; its arguments go to gradwire-train:
#   sbatch train.sbatch --train a9a --test a9a.t
set -euo pipefail

job_dir=$PWD/gradwire-$SLURM_JOB_ID
mkdir "$job_dir"
export GRADWIRE_SECRET_FILE=$job_dir/secret
gradwire secret "$GRADWIRE_SECRET_FILE"

# Tasks 0 and 1 become servers, and task 0 also runs the scheduler.
srun gradwire exec --servers 2 --log-dir "$job_dir/logs" -- gradwire-train --json "$@"
