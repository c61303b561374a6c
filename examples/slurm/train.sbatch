#!/bin/bash
#SBATCH --job-name=gradwire-train
#SBATCH --ntasks=4
#SBATCH --time=30
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Trains on two servers and two workers. Submit it from a folder that every node shares, with
# gradwire on PATH; its arguments go to gradwire-train:
#   sbatch train.sbatch --train a9a --test a9a.t
# --signal stops the job two minutes before its time limit, which leaves that long for the save.
# A requeued job keeps its id, and so goes on from that checkpoint.
set -euo pipefail

job_dir=$PWD/gradwire-$SLURM_JOB_ID
mkdir -p "$job_dir"
export GRADWIRE_SECRET_FILE=$job_dir/secret
[[ -s $GRADWIRE_SECRET_FILE ]] || gradwire secret "$GRADWIRE_SECRET_FILE"
export GRADWIRE_LOG_DIR=$job_dir/logs
export GRADWIRE_CHECKPOINT_DIR=$job_dir/checkpoints
export GRADWIRE_CHECKPOINT_INTERVAL=${GRADWIRE_CHECKPOINT_INTERVAL:-10m}

# Tasks 0 and 1 become servers, and the first task on the first host also runs the scheduler.
srun gradwire exec --servers 2 -- gradwire-train --json "$@"
