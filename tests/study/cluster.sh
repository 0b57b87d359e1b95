#!/usr/bin/env bash
# Starts a Slurm of one node or a Ray cluster of two, and runs a script: cluster.sh slurm|ray SCRIPT
# It must be process 1 of new namespaces, so that the cluster reaches nothing and ends with the script.
set -euo pipefail
[[ $$ == 1 && $(ip -brief link | wc -l) == 1 ]] || { echo "Run this under unshare --net --pid." >&2; exit 2; }
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm resolves no name on a machine that has only 127.0.0.1.
hostname localhost
scratch=$(mktemp -d /tmp/cluster.XXXX) # Short, since Ray makes sockets in it.
trap 'rm -rf "$scratch"' EXIT

slurm() {
  export SLURM_CONF=$scratch/slurm.conf
  printf '%s\n' ClusterName=tests 'SlurmctldHost=localhost(127.0.0.1)' SlurmUser=root MpiDefault=none \
    AuthType=auth/none CredType=cred/none ProctrackType=proctrack/linuxproc TaskPlugin=task/none \
    SelectType=select/cons_tres SelectTypeParameters=CR_Core SlurmdParameters=config_overrides \
    "StateSaveLocation=$scratch" "SlurmdSpoolDir=$scratch" \
    "SlurmctldPidFile=$scratch/slurmctld.pid" "SlurmdPidFile=$scratch/slurmd.pid" \
    AuthInfo=cred_expire=5 SchedulerParameters=batch_sched_delay=0,sched_interval=1 \
    'NodeName=localhost NodeAddr=127.0.0.1 CPUs=3' 'PartitionName=all Nodes=ALL Default=YES' >"$SLURM_CONF"
  slurmctld -D 2>/dev/null &
  slurmd -D 2>/dev/null &
  until [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; do sleep 0.2; done
}

ray() {
  export RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=$scratch RAY_ADDRESS=127.0.0.1:6379 RAY_AUTH_TOKEN=only-for-tests
  local node=(--node-ip-address=127.0.0.1 --num-cpus=1 --object-store-memory=80000000 --disable-usage-stats)
  command ray start --head --include-dashboard=false "${node[@]}"
  command ray start --address="$RAY_ADDRESS" "${node[@]}"
}

"$1"
bash -c "$2"
