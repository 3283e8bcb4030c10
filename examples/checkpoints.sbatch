#!/bin/bash
# A simulation that goes on from its last checkpoint. Whenever it dies, the trajectory ends exactly there.
# usage: sbatch checkpoints.sbatch [LAST_STEP]
#SBATCH --canny-txn=results
#SBATCH --canny-checkpoint-on=*.cpt --canny-direct=*.log --canny-on-interrupt=rollback
set -eu

cd "$CANNY_OUT"
step=0
[ ! -e state.cpt ] || step=$(<state.cpt)
echo "starting after step $step" >>progress.log
while ((++step <= ${1:-30})); do
  echo "frame $step" >>trajectory
  if ((step % 10 == 0)); then
    echo $step >state.new
    mv state.new state.cpt
  fi
done
