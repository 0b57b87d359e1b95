#!/usr/bin/env bash
# Trains on a Slurm GPU cluster. From the environment that has mtl_jax installed:
#
#   sbatch [--nodes=2] train.sbatch CONFIG --workdir RUN [--set KEY=VALUE]...
#
# The arguments are those of `mtl-jax train`. Every node must see RUN and the data.
#
#SBATCH --job-name=mtl-jax
#SBATCH --nodes=1
# Keep the next two equal: each task uses one GPU.
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
# The tasks get SIGTERM three minutes before the time limit, and save.
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=mtl-jax-%j.log
set -uo pipefail

max_requeues=20

if (($# == 0)); then
  echo "usage: sbatch train.sbatch CONFIG --workdir RUN [--set KEY=VALUE]..." >&2
  exit 2
fi

# Each task says what it would train on. This also counts them, which Slurm does not always do for a script.
probe='import jax; print("platform:", jax.default_backend())'
if ! answers=$(XLA_PYTHON_CLIENT_PREALLOCATE=false srun python3 -c "$probe"); then
  echo "error: JAX did not start on every task. Submit from the environment that has mtl_jax[cuda]." >&2
  exit 2
fi
tasks=$(grep -c 'platform: ' <<<"$answers")
gpus=$(grep -c 'platform: gpu' <<<"$answers")
if ((tasks == 0 || gpus < tasks)) && [[ ${MTL_JAX_ALLOW_CPUS:-} != 1 ]]; then
  echo "error: Only $gpus of $tasks tasks see a GPU, and the rest would train on CPUs. Choose a GPU" \
    "partition, install mtl_jax[cuda], and unset JAX_PLATFORMS. For CPUs, set MTL_JAX_ALLOW_CPUS=1." >&2
  exit 2
fi
command=(mtl-jax train "$@")
if ((tasks > 1)); then # Task 0 is on this node, and each task takes the GPU of its rank on its own.
  coordinator=$SLURMD_NODENAME:$((20000 + SLURM_JOB_ID % 10000))
  # shellcheck disable=SC2016
  command=(bash -c 'JAX_LOCAL_DEVICE_IDS=$SLURM_LOCALID exec "$@" --process-id="$SLURM_PROCID"' task
    "${command[@]}" --coordinator="$coordinator" --num-processes="$tasks")
fi

# This shell is signalled only by scancel or a preemption, and then Slurm decides what follows.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${command[@]}"
status=$?

if ((status == 143)) && ! $ended_by_slurm; then
  if ((${SLURM_RESTART_COUNT:-0} < max_requeues)); then
    echo "Saved before the time limit. Requeueing to resume." >&2
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "Requeued $max_requeues times already. Submit the job again to resume." >&2
  fi
fi
exit "$status"
