#!/bin/bash
#SBATCH --job-name=atune
#SBATCH --array=1-3
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# Every task of the array is one worker on the same journal. With exec, Slurm's SIGTERM finds no
# shell that would exit, and so end the job, before atune has released its trial.
exec atune run journal.jsonl --config study.toml -- ./train.sh
