#!/usr/bin/env bash
# Runs on every worker of a TPU VM:
#
#   worker.sh install | start JOB ARGUMENT... | report | logs LINES | stop
#
# gcloud repeats a command when its connection drops, so each action is safe to repeat.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(dirname "$here") # Holds job/ (what was shipped), venv/, tools/, state/ and train.log.
state=$root/state
log=$root/train.log
lock=$root/lock # Held while training lives. Unlike a pid, it cannot outlast a reboot.

is_running() {
  ! flock --nonblock --shared "$lock" true
}

worker_number() {
  if [[ $(hostname) =~ -w-([0-9]+) ]]; then echo "${BASH_REMATCH[1]}"; else echo 0; fi
}

current_state() {
  # The lock is read first, because the exit status is written before the lock is let go.
  if [[ ! -e $state/job ]]; then
    echo idle
  elif is_running; then
    echo running
  elif [[ -e $state/stopped && $(cat "$state/status" 2>/dev/null) != 0 ]]; then
    echo stopped
  elif [[ -s $state/status ]]; then
    cat "$state/status"
  else
    echo lost
  fi
}

install_libraries() {
  local wanted
  wanted=$(cat "$here/python-version" "$here/requirements.txt")
  if [[ -x $root/venv/bin/python && $(cat "$root/venv/installed" 2>/dev/null) == "$wanted" ]]; then
    return
  fi
  # The images' own Python is too old. uv fetches another, and needs no root.
  PATH=$PATH:$root/tools/bin
  command -v uv >/dev/null || python3 -m pip install --quiet --upgrade --target "$root/tools" uv
  rm -rf "$root/venv"
  uv venv --quiet --no-project --python "$(cat "$here/python-version")" "$root/venv"
  uv pip install --quiet --python "$root/venv/bin/python" --requirement "$here/requirements.txt"
  echo "$wanted" >"$root/venv/installed"
}

# Run from a freshly unpacked folder, which becomes job/.
install() {
  if is_running; then
    echo "Training is running on $(hostname). Stop it first." >&2
    exit 1
  fi
  install_libraries
  rm -rf "$state"
  if [[ $here != "$root/job" ]]; then
    rm -rf "$root/job"
    mv "$here" "$root/job"
  fi
}

start() {
  [[ ! -e $state/job ]] || return 0 # Once per install.
  exec 9>"$lock"
  flock --wait 10 9
  mkdir -p "$state"
  echo "$1" >"$state/job"
  shift
  echo "--- started on $(hostname) at $(date -u '+%F %T') UTC ---" >>"$log"
  setsid nohup bash "$here/worker.sh" supervise "$@" >>"$log" 2>&1 </dev/null &
  until [[ -s $state/pid ]] || ! kill -0 $! 2>/dev/null; do sleep 0.05; done
}

supervise() {
  local status=0
  trap : TERM # A shutdown signals every process. Stay to record how training ended.
  (
    echo "$BASHPID" >"$state/pid"
    cd "$here"
    # shellcheck source=/dev/null
    source ./environment.sh
    rm environment.sh # Its values may be secrets. Every start follows an install, which brings it again.
    if [[ -e /dev/accel0 || -e /dev/vfio/0 ]]; then # Fail, rather than fall back to the CPU of a TPU VM.
      export JAX_PLATFORMS=${JAX_PLATFORMS:-tpu,cpu}
    fi
    export PYTHONPATH=$here/code${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
    exec "$root/venv/bin/python" -m mtl_jax "${@/#--shard=WORKER/--shard=$(worker_number)}"
  ) || status=$?
  date +%s.%N >"$state/ended"
  echo "$status" >"$state/status"
}

# One line in one write, since gcloud mixes the workers' output.
report() {
  local now job ended size last
  now=$(current_state)
  job=$(cat "$state/job" 2>/dev/null || true)
  ended=$(cat "$state/ended" 2>/dev/null || true)
  touch "$log"
  size=$(wc -c <"$log")
  last=$(tail -c 1000 "$log" | tr '\r' '\n' | tr -d '\000-\011\013-\037' | tail -n 1)
  echo "mtl-jax-report $now $(worker_number) ${job:--} ${ended:-0} $size $last"
}

logs() {
  [[ ! -e $log ]] || tail -n "$1" "$log"
}

stop() {
  case $(current_state) in
    running | lost | 143) touch "$state/stopped" ;; # Tells a watching launcher not to resume.
    *) return 0 ;;
  esac
  if is_running; then
    kill -TERM "$(cat "$state/pid")" 2>/dev/null || true
    if ! flock --shared --wait 120 "$lock" true; then # Time to save a checkpoint.
      kill -KILL "$(cat "$state/pid")" 2>/dev/null || true
      flock --shared --wait 30 "$lock" true
    fi
  fi
}

case ${1:-} in
  install | start | supervise | report | logs | stop) "$@" ;;
  *)
    echo "usage: worker.sh install | start JOB ARGUMENT... | report | logs LINES | stop" >&2
    exit 2
    ;;
esac
