#!/bin/sh
# One shard of a batch for each task of a Slurm job array. Submit it from a folder that every node
# shares, with the arguments of `brig batch`:
#
#   sbatch --array=1-8 slurm.sh --base base.yaml scenarios --out results --total-budget-usd 50
#   brig report results
#
# sbatch hands your environment to the tasks, so PATH and ANTHROPIC_API_KEY come from your shell.
# Submit the same command again to do what is unfinished.
#
#SBATCH --job-name=brig
#SBATCH --array=1-4
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=2:00:00
set -eu

# With `--array=3`, to repeat one task, the number of shards is no longer the array's size: set SHARDS.
exec brig batch --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" "$@"
