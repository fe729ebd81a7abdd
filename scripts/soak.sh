#!/usr/bin/env bash
# Runs a daemon in each mode at once, in network namespaces made for the purpose, through overload, link flaps and
# interfaces that are deleted and made again. Fails if one grows, stops forwarding or miscounts.
# Usage, as root: soak.sh PATH-TO-PKTSIEVE [MINUTES]
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=namespaces.sh
source "$(dirname "$0")/namespaces.sh"

readonly MODES=(packet xdp nfqueue) FLOOD_PACKETS=150000 MOST_GROWTH_KIB=2048 MAX_FILES=3
readonly LEFT_ADDRESS=192.0.2.1 WAN_MAC=02:00:00:00:00:02

minutes=${2:-10}
[[ $# -le 2 && $minutes =~ ^[1-9][0-9]{0,3}$ ]] || fail "usage: soak.sh PATH-TO-PKTSIEVE [MINUTES, 1 to 9999]" 2
begin "${1:-}"
need iptables iptables
need jq jq
declare -A daemons

# use_mode MODE: sets its namespaces, `daemon` and `right_address`. With nfqueue the middle routes; else it is a wire.
use_mode() {
    use_network "$1"
    mode=$1 daemon=${daemons[$1]:-} right_address=192.0.2.2
    [[ $mode != nfqueue ]] || right_address=198.51.100.2
}

# connect INTERFACE: makes wan or lan, and its peer.
connect() {
    local namespace=$left address=$LEFT_ADDRESS
    [[ $1 == wan ]] || namespace=$right address=$right_address
    plug "$1" "$namespace" "$address"
    [[ $1 != wan ]] || ip -n "$middle" link set dev wan address "$WAN_MAC"
    if [[ $mode == nfqueue ]]; then
        ip -n "$middle" address add "${address%.*}.254/24" dev "$1"
        ip -n "$namespace" route add default via "${address%.*}.254"
    fi
    # The other end would go on using the MAC address of an interface that is gone.
    ip -n "$left" neighbour flush all
    ip -n "$right" neighbour flush all
}

write_config() {
    if [[ $mode == nfqueue ]]; then printf '[ports.host]\nnfqueue = 0\n'; else bridge_ports "$mode"; fi
    cat <<CONFIG
[ports.evidence]
file = "$mode/hits.pcapng"
rotate_size = "1MB"
max_files = $MAX_FILES

[[filters]]
use = "top_talkers"

[[filters]]
use = "literals"
args = { patterns = "patterns.txt" }
action = ["copy:evidence", "drop"]

[[filters]]
use = "rate_limit"
args = { rate = "100pps", burst = 50, per = "flow" }
CONFIG
}

start() {
    add_network "$mode"
    connect wan
    connect lan
    if [[ $mode == nfqueue ]]; then
        set_sysctl "$middle" ipv4/ip_forward 1
        ip netns exec "$middle" iptables -A FORWARD -j NFQUEUE --queue-num 0
    fi
    mkdir "$folder/$mode"
    write_config >"$folder/$mode.toml"
    start_pktsieve "$mode" --json
    daemons[$mode]=$daemon
}

# Starts a flood, and sets `sender`. The number of flows varies, so the filters' tables keep turning over.
start_flood() {
    ip netns exec "$left" timeout 60 "$pktsieve" gen --send eth0 --count "$FLOOD_PACKETS" --size imix \
        --flows $((1000 + cycle * 7919 % 60000)) --seed "$cycle" --plant 5 --plant-from "$folder/patterns.txt" \
        --src "$LEFT_ADDRESS" --dst "$right_address:9" --dst-mac "$WAN_MAC" >"$folder/sender" 2>&1 &
    sender=$!
    sleep 0.1
}

# A machine may keep up with any flood that it can make itself, so the daemon is also held still for a moment.
overload() {
    start_flood
    kill -STOP "$daemon"
    sleep 0.3
    kill -CONT "$daemon"
    wait "$sender" || fail "the sender failed: $(<"$folder/sender")"
}

# during_flood COMMAND...: the sender may fail, as its own interface can be the one to go.
during_flood() {
    start_flood
    "$@"
    wait "$sender" || true
}

flap() {
    ip -n "$middle" link set dev "$1" down
    sleep 0.2
    ip -n "$middle" link set dev "$1" up
}

remake() {
    ip -n "$middle" link delete dev "$1"
    sleep 0.2
    connect "$1"
}

check_forwarding() {
    await_ping "$right_address" || fail "$mode: nothing crosses after $1 in cycle $cycle: $(tail "$folder/$mode.log")"
}

# Appends the resident KiB and the number of open descriptors.
sample() {
    local judge
    judge=$(pgrep -P "$daemon")
    local descriptors=("/proc/$daemon/fd/"* "/proc/$judge/fd/"*) statuses=("/proc/$daemon/status" "/proc/$judge/status")
    echo "$(awk '$1 == "VmRSS:" { sum += $2 } END { print sum }' "${statuses[@]}") ${#descriptors[@]}" >>"$folder/$mode.samples"
}

run_cycle() {
    local sides=(wan lan)
    overload
    check_forwarding overload
    during_flood flap "${sides[cycle % 2]}"
    check_forwarding "a flap"
    during_flood remake "${sides[cycle % 2]}"
    check_forwarding "a new interface"
    sample
}

complain() {
    echo "FAILED: $mode: $1"
    has_failed=1
}

# check_flat COLUMN UNIT ALLOWANCE: the first third is warm-up. Compares the medians of the other two.
check_flat() {
    local samples third before after
    mapfile -t samples < <(cut -d ' ' -f "$1" "$folder/$mode.samples")
    third=$((${#samples[@]} / 3))
    before=$(printf '%s\n' "${samples[@]:third:third}" | median)
    after=$(printf '%s\n' "${samples[@]: -third}" | median)
    echo "$mode: $2: ${samples[0]} at first, $before after warm-up, $after at the end"
    awk "BEGIN { exit !($after <= $before + $3) }" || complain "$2 grew"
}

# check_summary JQ-CONDITION COMPLAINT
check_summary() {
    [[ $(jq "$1" "$folder/$mode.out") == true ]] || complain "$2"
}

finish() {
    local status=0 files
    check_flat 1 "resident KiB" "$MOST_GROWTH_KIB"
    check_flat 2 "open descriptors" 0
    kill "$daemon"
    wait "$daemon" || status=$?
    ((status == 0)) || complain "exit status $status: $(tail "$folder/$mode.log")"
    echo "$mode: $(jq -c '{received, forwarded, dropped, lost, copies,
        causes: .lost_by_cause | with_entries(select(.value > 0))}' "$folder/$mode.out")"
    check_summary '[., .ports[]] | all(.received == .forwarded + .dropped + .lost)' "the counters do not balance"
    check_summary '.lost == ([.lost_by_cause[]] | add)' "some losses have no cause"
    check_summary '.lost_by_cause.ring_full > 0' "it was never overloaded"
    check_summary '.forwarded > 0 and .dropped > 0 and .copies > 0' "it did not forward, drop and copy"
    files=("$folder/$mode/"*.pcapng)
    ((${#files[@]} > 1 && ${#files[@]} <= MAX_FILES)) || complain "the file port left ${#files[@]} files"
}

printf '%s\n' "first planted pattern" "second planted pattern" >"$folder/patterns.txt"
for mode in "${MODES[@]}"; do
    use_mode "$mode"
    start
done

has_failed=0 end=$((SECONDS + minutes * 60))
for ((cycle = 1; SECONDS < end || cycle <= 3; cycle++)); do
    progress="cycle $cycle, KiB and descriptors:"
    for mode in "${MODES[@]}"; do
        use_mode "$mode"
        run_cycle
        progress+="  $mode $(tail -n 1 "$folder/$mode.samples")"
    done
    echo "$progress" >&2
done

for mode in "${MODES[@]}"; do
    use_mode "$mode"
    finish
done
((has_failed == 0)) || fail "failed"
echo "Passed."
