#!/usr/bin/env bash
# Compares pktsieve, with a list of 100,000 addresses, with DPDK's testpmd, which only forwards. Each bridges two
# veth pairs in network namespaces made for the purpose, on the same kind of socket and the same two CPUs.
# Usage, as root: bench-live.sh PATH-TO-PKTSIEVE [ROUNDS]
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=namespaces.sh
source "$(dirname "$0")/namespaces.sh"

readonly PACKETS=600000 PINGS=21 PING_INTERVAL=0.1
# busy_poll is pktsieve set up like testpmd: polling, on testpmd's forwarding CPU. The others run as they come.
readonly PROGRAMS=(testpmd pktsieve busy_poll)

rounds=${2:-5}
[[ $# -le 2 && $rounds =~ ^[1-9][0-9]?$ ]] || fail "usage: bench-live.sh PATH-TO-PKTSIEVE [ROUNDS, 1 to 99]" 2
begin "${1:-}"
need dpdk-testpmd "dpdk-dev (Debian, Ubuntu) or dpdk-tools (Fedora)"
need taskset util-linux

# Traffic starts on the first CPU. testpmd keeps that one for its idle main thread, and forwards on the second.
taskset -pc 0,1 $$ >/dev/null
(($(nproc) == 2)) || fail "it needs CPUs 0 and 1" 2

# Addresses scattered over 10.0.0.0/8. None is in the traffic, so both sides of every packet are looked up.
awk 'BEGIN { for (i = 0; i < 100000; i++) {
    host = i * 10368889 % 16777216; printf "10.%d.%d.%d\n", host / 65536, host / 256 % 256, host % 256 } }' \
    >"$folder/list.txt"

# start PROGRAM MODE
start() {
    if [[ $1 == testpmd ]]; then
        RUNTIME_DIRECTORY=$folder ip netns exec "$middle" dpdk-testpmd --no-huge -m 512 --no-pci --no-shconf \
            --no-telemetry -l 0,1 --vdev "net_af_${2}0,iface=wan" --vdev "net_af_${2}1,iface=lan" -- \
            --forward-mode=io --total-num-mbufs=16384 --stats-period 60 >"$folder/$1.log" 2>&1 &
        daemon=$!
    else
        {
            [[ $1 != busy_poll ]] || printf '[processor]\nbusy_poll = "1s"\n'
            bridge_ports "$2"
            printf '[[filters]]\nuse = "ip_list"\nargs = { list = "list.txt" }\n'
        } >"$folder/$1.toml"
        start_pktsieve "$1" --device cpu
    fi
    await_ping 192.0.2.2 || fail "$1 does not forward in $2 mode: $(<"$folder/$1.log")"
    [[ $1 != busy_poll ]] || taskset -apc 1 "$daemon" >/dev/null
}

# The nanoseconds that the threads of the daemon and its child have run.
run_time() {
    local process
    for process in "$daemon" $(pgrep -P "$daemon"); do
        cat "/proc/$process/task/"*/schedstat
    done | awk '{ sum += $1 } END { printf "%.0f\n", sum }'
}

# measure_pings RESULTS
measure_pings() {
    local ran started=$EPOCHREALTIME
    ran=$(run_time)
    ip netns exec "$left" taskset -c 0 ping -n -c "$PINGS" -i "$PING_INTERVAL" -w 20 192.0.2.2 >"$folder/pings" ||
        fail "pings were lost: $(<"$folder/pings")"
    awk "BEGIN { print ($(run_time) - $ran) / 1e7 / ($EPOCHREALTIME - $started) }" >>"$1.cpu"
    sed -n 's/.*time=\([0-9.]*\) ms/\1/p' "$folder/pings" >>"$1.ping"
}

# measure_flood RESULTS: both rates are over the sender's time, from its start to its exit.
measure_flood() {
    local sent arrived started seconds
    sent=$(read_interface "$left" eth0 statistics/tx_packets)
    arrived=$(read_interface "$right" eth0 statistics/rx_packets)
    # The frames are for no one's MAC address, so the receiver counts them and does no more.
    started=$EPOCHREALTIME
    ip netns exec "$left" taskset -c 0 timeout 60 "$pktsieve" gen --send eth0 --count "$PACKETS" --size 60 \
        --src 192.0.2.1 --dst 192.0.2.2:9 >"$folder/sender" 2>&1 || fail "the sender failed: $(<"$folder/sender")"
    seconds=$(awk "BEGIN { print $EPOCHREALTIME - $started }")
    awk "BEGIN { print ($(read_interface "$right" eth0 statistics/rx_packets) - $arrived) / $seconds }" \
        >>"$1.arrived"
    awk "BEGIN { print ($(read_interface "$left" eth0 statistics/tx_packets) - $sent) / $seconds }" \
        >>"$1.offered"
}

# measure PROGRAM MODE
measure() {
    add_network bench
    plug wan "$left" 192.0.2.1
    plug lan "$right" 192.0.2.2
    start "$1" "$2"
    measure_pings "$folder/$2-$1"
    measure_flood "$folder/$2-$1"
    kill "$daemon"
    wait "$daemon" || [[ $1 == testpmd ]] || fail "pktsieve failed: $(<"$folder/$1.log")"
    remove_namespaces
}

# report PROGRAM MODE
report() {
    local ours=$folder/$2-$1 theirs=$folder/$2-testpmd
    awk -v socket="AF_${2^^}" -v program="${1/busy_poll/pktsieve, busy_poll}" \
        -v offered="$(median <"$ours.offered")" -v cpu="$(median <"$ours.cpu")" \
        -v arrived="$(median <"$ours.arrived")" -v their_arrived="$(median <"$theirs.arrived")" \
        -v least="$(sort -g "$ours.arrived" | sed -n 1p)" -v most="$(sort -gr "$ours.arrived" | sed -n 1p)" \
        -v ping="$(median <"$ours.ping")" -v their_ping="$(median <"$theirs.ping")" 'BEGIN {
        printf "%-9s  %-19s  %7.0f  %7.0f  %9s  %5.2f  %7.3f  %5.2f  %7.1f%%\n", socket, program, offered / 1e3,
            arrived / 1e3, sprintf("%.0f-%.0f", least / 1e3, most / 1e3), arrived / their_arrived, ping,
            ping / their_ping, cpu }'
}

echo "Load average before: $(cut -d ' ' -f 1 /proc/loadavg)"
for ((round = 0; round < rounds; round++)); do
    echo "round $((round + 1)) of $rounds" >&2
    for mode in packet xdp; do
        # Each round starts with the next program.
        for turn in "${!PROGRAMS[@]}"; do
            measure "${PROGRAMS[(round + turn) % ${#PROGRAMS[@]}]}" "$mode"
        done
    done
done

printf '%-9s  %-19s  %7s  %7s  %9s  %5s  %7s  %5s  %8s\n' \
    socket program offered arrived range ratio 'ping ms' ratio 'idle CPU'
for mode in packet xdp; do
    for program in "${PROGRAMS[@]}"; do
        report "$program" "$mode"
    done
done
cat <<NOTES

Medians of $rounds rounds; ratios are to testpmd. Rates are thousands of 60-byte packets a second. Where as many arrive
as are offered, the sender sets the limit: its CPU also does the kernel's work of handing each packet to the socket.
Pings are $PING_INTERVAL s apart, and idle CPU is the share of one core used meanwhile.
NOTES
