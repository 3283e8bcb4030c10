#!/bin/bash
# Each task is a transaction of its own in one shared directory. One that fails is rolled back and runs again.
#SBATCH --array=1-4
#SBATCH --canny-txn=results --canny-retries=2 --requeue
set -eu

mkdir -p results/samples
seq "$SLURM_ARRAY_TASK_ID" >"results/samples/$SLURM_ARRAY_TASK_ID"
echo "sample $SLURM_ARRAY_TASK_ID" >>results/index
