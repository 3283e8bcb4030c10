#!/bin/bash
# A GROMACS run that needs several time limits. Submit it several times in the directory that has md.tpr.
# Each job waits for the one before, publishes what that one left at its limit, and goes on from md.cpt.
#SBATCH --job-name=md --dependency=singleton --time=24:00:00
#SBATCH --canny-txn --canny-continue --canny-checkpoint-on=md.cpt

[ ! -e md.gro ] || exit 0 # mdrun writes this file after its last step.
gmx mdrun -nt "${SLURM_CPUS_PER_TASK:-1}" -deffnm md -cpi md.cpt
