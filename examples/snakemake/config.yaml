# A Snakemake 7 profile that makes each job a transaction on the working directory.
# Use it with `snakemake --profile DIR`, where DIR holds this file and slurm-status.
#
# Snakemake's own files are direct, because the head process changes them while a job runs. Shadow directories are not,
# because outputs are moved out of them. Logs are direct too, so that a failed job keeps its log.
cluster: >-
  sbatch --parsable --cpus-per-task={threads} --canny-txn
  --canny-direct='/.snakemake/*' --canny-direct='!/.snakemake/shadow'
  --canny-direct=logs/ --canny-direct='*.log'
cluster-status: slurm-status
cluster-cancel: scancel
jobs: 100
