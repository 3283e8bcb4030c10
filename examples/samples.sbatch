#!/bin/bash
# Counts the lines of inputs/1 to inputs/50, ten at a time. A task fails if its input is missing, and leaves nothing.
# `canny status ARRAY` then names the failed tasks, and `canny resubmit --failed ARRAY` runs only those again.
#SBATCH --array=1-50%10
#SBATCH --canny-txn=results
set -eu

sample=$SLURM_ARRAY_TASK_ID
echo "sample $sample" >>results/index
wc -l >"results/$sample.count" <"inputs/$sample"
