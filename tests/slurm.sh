#!/usr/bin/env bash
# A one-node SLURM on loopback, for tests/sweeps/test_slurm.py. It needs root, and Debian's slurmctld, slurmd,
# slurm-client and munge.
#
#   tests/slurm.sh start DIR && SLURM_CONF=DIR/slurm.conf make test; tests/slurm.sh stop DIR
set -euo pipefail
action=${1:?start or stop}
folder=$(realpath "${2:?a folder for the state of the cluster}")
export SLURM_CONF=$folder/slurm.conf

start() {
  mkdir -p "$folder/state" "$folder/spool"
  chmod 755 "$folder"
  local node controller_port node_port
  node=$(hostname -s)
  read -r controller_port node_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(s.getsockname()[1] for s in sockets))')
  cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize=2
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=test Nodes=$node Default=YES Hidden=YES MaxTime=INFINITE State=UP
CONF
  mungekey --create --force --keyfile "$folder/munge.key"
  munged --force --socket "$folder/munge.socket" --key-file "$folder/munge.key" --pid-file "$folder/munged.pid" \
    --log-file "$folder/munged.log" --seed-file "$folder/munged.seed"
  slurmctld
  slurmd
  for _ in $(seq 150); do
    [ "$(sinfo --all --noheader --format=%t 2>/dev/null)" = idle ] && return
    sleep 0.2
  done
  tail "$folder"/*.log >&2
  return 1
}

stop() {
  timeout 10 scancel --partition test || true
  for daemon in slurmd slurmctld munged; do
    [ ! -s "$folder/$daemon.pid" ] || kill "$(cat "$folder/$daemon.pid")" || true
  done
}

case $action in start | stop) $action ;; *) echo "usage: $0 start|stop DIR" >&2; exit 2 ;; esac
