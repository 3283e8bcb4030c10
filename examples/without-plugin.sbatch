#!/bin/bash
# For a cluster that lacks the plugin. With exec, canny gets all of Slurm's grace period at a time limit.
#SBATCH --time=10
exec canny run --target results -- sh -c 'seq 1000 | split --lines=250 - results/part-'
