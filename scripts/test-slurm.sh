#!/usr/bin/env bash
# Runs packaging/slurm/hunt.sh on a Slurm of two nodes, in a network namespace of its own, and kills one task's
# pktsieve. The outputs must be those of a hunt on one machine.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
if (($# < 3 || EUID != 0)); then
    echo "usage, as root: $0 PKTSIEVE-BINARY ARCHIVE HUNT-ARGUMENTS..." >&2
    exit 2
elif [[ -z ${PKTSIEVE:-} ]]; then
    "$repository/scripts/install-packages.sh" live slurm
    # Whatever it starts ends with these namespaces.
    PKTSIEVE=$(realpath "$1") exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
hostname localhost
ip link set lo up
# Slurm resolves no name on a host with only a loopback address.
ip link add own type veth peer name other
ip address add 192.0.2.1/24 dev own

export SLURM_CONF=$work/slurm.conf CPUS=1 SBATCH_OUTPUT=$work/job-%A-%a.log
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.sock,cred_expire=10
StateSaveLocation=$work
SlurmdSpoolDir=$work/%n
SlurmctldPidFile=$work/controller.pid
SlurmdPidFile=$work/%n.pid
SlurmctldLogFile=$work/controller.log
SlurmdLogFile=$work/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=1
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=1
PartitionName=all Nodes=one,two Default=YES State=UP
END
mungekey --create --keyfile="$work/munge.key"
munged --force --key-file="$work/munge.key" --socket="$work/munge.sock" --pid-file="$work/munge.pid" \
    --log-file="$work/munge.log" --seed-file="$work/munge.seed"
slurmctld
for node in one two; do slurmd -N $node; done

await() {
    for _ in $(seq 9000); do
        "$@" && return
        sleep 0.2
    done
    tail -n 20 "$work"/*.log >&2
    echo "gave up waiting for: $*" >&2
    exit 1
}
has_a_part() { compgen -G "$work/slurm/parts-2/*/*/result" >/dev/null; }
has_victim() { victim=$(pgrep --newest --full -- "^$PKTSIEVE hunt .*--shard"); }
is_idle() { [[ -z $(squeue --noheader) ]]; }

read -r array _ < <("$repository/packaging/slurm/hunt.sh" 4 "$@" --out "$work/slurm")
await has_a_part
await has_victim
kill -KILL "$victim"
await is_idle
tasks=$(scontrol --oneliner show job "$array" | grep -oE '\b(ArrayTaskId|JobState|Restarts|BatchHost)=\w+' | paste - - - -)
echo "$tasks"
for part in Restarts=1 BatchHost=one BatchHost=two; do
    [[ $tasks == *$part* ]] || { echo "no task has $part" >&2 && exit 1; }
done

"$PKTSIEVE" hunt "$@" --out "$work/alone"
for file in hits.pcapng report.csv report.html; do cmp "$work/alone/$file" "$work/slurm/$file"; done
echo "The outputs are the same, alone and under Slurm."
