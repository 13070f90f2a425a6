#!/usr/bin/env bash
# With pm25grid on the PATH: sbatch deploy/slurm.sbatch PIPELINE.toml
# This job is the client and the scheduler. With a [cluster] table it submits its workers as jobs
# of their own; without one they use this job's cores. A requeued job goes on where it stopped.
#SBATCH --job-name=pm25grid
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=2-00:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
exec pm25grid run "${1:?name a pipeline file}"
