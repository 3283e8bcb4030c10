#!/bin/sh -e
#SBATCH --job-name=long-mpi --nodes=2 --ntasks-per-node=2
#SBATCH --dependency=singleton --canny-txn=results --canny-continue
# An MPI simulation that needs several time limits. Submit this script as often as it takes. Each job first
# publishes what the one before it has left, and ./simulate then restarts from its own checkpoint file.
cd results
srun ../simulate
