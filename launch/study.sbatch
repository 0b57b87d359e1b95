#!/usr/bin/env bash
# Looks after a study on a Slurm cluster, so that no terminal has to stay open. From the environment that has
# mtl_jax installed:
#
#   sbatch study.sbatch CONFIG --workdir STUDY [--sbatch=--gpus=1] [--set KEY=VALUE]...
#
# The arguments are those of `mtl-jax compare`. This job fits the linear baselines and writes the report. It
# submits the runs as jobs of their own, with the flags of --sbatch. Every node must see STUDY and the data.
#
#SBATCH --job-name=mtl-jax-study
#SBATCH --cpus-per-task=1
#SBATCH --time=24:00:00
# Three minutes before the time limit, the runs save and this job queues itself again.
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=mtl-jax-study-%j.log
set -uo pipefail

max_requeues=20

if (($# == 0)); then
  echo "usage: sbatch study.sbatch CONFIG --workdir STUDY [--sbatch=FLAG]..." >&2
  exit 2
fi

out_of_time=false
mtl-jax compare "$@" --executor slurm &
study=$!
trap 'out_of_time=true; kill -TERM "$study"' USR1
trap 'kill -TERM "$study"' TERM
wait "$study"
status=$?
if ((status > 128)); then # A signal ended the wait, and the study is still cancelling its runs.
  wait "$study"
  status=$?
fi

if $out_of_time && ((status != 0 && ${SLURM_RESTART_COUNT:-0} < max_requeues)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
