#!/bin/bash
# Two steps and the script itself write to results/, which appears only if all of them succeed.
#SBATCH --canny-txn=results
#SBATCH --nodes=1 --ntasks=4
# Without -e, a failed step would not fail the job.
set -eu

cd "$CANNY_OUT"
# shellcheck disable=SC2016 # each task expands it
srun sh -c 'seq "$SLURM_PROCID" 4 999 >"part-$SLURM_PROCID"'
srun --ntasks=1 sort -n -o numbers part-*
rm part-*
