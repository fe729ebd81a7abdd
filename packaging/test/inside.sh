#!/usr/bin/env bash
# The life of the package, from install to purge. scripts/test-package.sh runs it in a container that has no network.
set -Eeuo pipefail
[[ -e /run/systemd/container && -e /test/1.deb ]] || { echo "run scripts/test-package.sh instead" >&2 && exit 2; }
exec >>/test/log 2>&1
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl --no-pager -n 40 -u "pktsieve*"' ERR
export DEBIAN_FRONTEND=noninteractive
config=/etc/pktsieve/pktsieve.toml

# `! COMMAND` would not end the script.
fails() { if "$@"; then return 1; fi; }
property() { systemctl show --value --property="$2" "$1"; }
is_logged() { journalctl --sync && journalctl --quiet --no-pager --unit=pktsieve --priority="$1" --grep="$2" --since="${3:-@0}" >/dev/null; }

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# runs_anew UNIT OLD-PID
runs_anew() {
    local pid
    pid=$(property "$1" MainPID)
    ((pid != 0 && pid != $2)) && systemctl is-active --quiet "$1"
}

# add_network NAME LEFT-ADDRESS RIGHT-ADDRESS: interfaces NAME-left and NAME-right lead to namespaces of those names.
add_network() {
    local side=$1-left address
    for address in "$2" "$3"; do
        ip netns add "$side"
        ip link add name "$side" up type veth peer name eth0 netns "$side"
        ip -n "$side" address add "$address/24" dev eth0
        ip -n "$side" link set dev eth0 up
        echo "$address" >"/run/$side.address"
        side=$1-right
    done
}

# crosses NETWORK WORD: whether a ping that holds the word is answered.
crosses() {
    local pattern
    pattern=$(printf %s "$2" | od -An -tx1 | tr -d ' ')
    ip netns exec "$1-left" ping -q -c 1 -W 1 -p "$pattern" "$(<"/run/$1-right.address")" >/dev/null
}

# blocks NETWORK BAD-WORD GOOD-WORD
blocks() { eventually crosses "$1" "$3" && fails crosses "$1" "$2" && crosses "$1" "$3"; }

# pings_lost_during NETWORK COMMAND...: they are 5 ms apart. The last may be cut short, and is not counted.
pings_lost_during() {
    ip netns exec "$1-left" ping -n -i 0.005 -w 400 "$(<"/run/$1-right.address")" >/run/pings &
    "${@:2}" >/dev/null
    sleep 0.5
    kill $!
    wait $! || true
    awk -F '[= ]' '/icmp_seq=.*time=/ { last = $6; count++ } END { print count ? last - count : "all" }' /run/pings
}

# bridge NETWORK MODE
bridge() { printf '[ports.%s]\ninterface = "%s"\nmode = "%s"\nto = "%s"\n' a "$1-left" "$2" b b "$1-right" "$2" a; }
literals() { printf '[[filters]]\nuse = "literals"\nargs.patterns = ["%s"]\n' "$1"; }

installs_and_stays_off() {
    dpkg --install /test/1.deb >/dev/null
    [[ $(property pktsieve UnitFileState) == disabled && $(property pktsieve ActiveState) == inactive ]]
    [[ -z $(dpkg --verify pktsieve) && -z $(systemd-analyze verify --man=no pktsieve.service pktsieve@x.service 2>&1) ]]
}

is_hardened() {
    local unit
    for unit in pktsieve.service pktsieve@x.service; do
        systemd-analyze security --threshold=39 "$unit" | tail -n 1
    done
}

retries_the_unedited_config_slowly() {
    fails systemctl start --quiet pktsieve
    sleep 2
    is_logged err "no port receives"
    (($(property pktsieve NRestarts) <= 1))
    systemctl stop pktsieve
}

filters_in_packet_mode_without_root() {
    add_network one 192.0.2.1 192.0.2.2
    {
        bridge one packet
        printf '[control]\nmetrics = "127.0.0.1:9464"\n[ports.hits]\nfile = "/var/lib/pktsieve/hits.pcapng"\n'
        printf '[[filters]]\nuse = "expr"\nargs.expr = "icmp"\naction = "copy:hits"\n'
        literals evil
    } >$config
    systemctl enable --quiet --now pktsieve
    blocks one evil good
    [[ $(stat -c %U "/proc/$(property pktsieve MainPID)") == pktsieve ]]
    pktsieve ctl stats --json | jq -e '.filters.literals.dropped == 1' >/dev/null
    [[ $(curl --silent --fail --max-time 10 http://127.0.0.1:9464/metrics) == *pktsieve_* ]]
    eventually test -s /var/lib/pktsieve/hits.pcapng
}

keeps_its_socket_to_its_group() {
    fails setpriv --reuid nobody --regid nogroup --clear-groups pktsieve ctl stats 2>/dev/null
    setpriv --reuid nobody --regid pktsieve --clear-groups pktsieve ctl stats --json >/dev/null
}

reloads() {
    local pid
    pid=$(property pktsieve MainPID)
    sed -i s/evil/nasty/ $config
    systemctl reload pktsieve
    blocks one nasty evil
    [[ $(property pktsieve MainPID) == "$pid" ]]
}

survives_a_bad_config_and_an_upgrade_onto_it() {
    local pid
    pid=$(property pktsieve MainPID)
    echo 'bogus = 1' >>$config
    fails systemctl reload --quiet pktsieve
    is_logged err "pktsieve.toml:.*bogus"
    [[ $(dpkg --install /test/1.deb 2>&1) == *"still runs the old version"* ]]
    blocks one nasty evil
    sed -i /bogus/d $config
    systemctl reload pktsieve
    [[ $(property pktsieve MainPID) == "$pid" ]]
}

returns_after_every_kill() {
    local pid
    touch /run/pktsieve/kept
    # More often than the default start limit allows.
    for _ in {1..7}; do
        pid=$(property pktsieve MainPID)
        kill -9 "$pid"
        eventually runs_anew pktsieve "$pid"
    done
    blocks one nasty evil
    [[ -e /run/pktsieve/kept ]]
}

returns_after_a_freeze() {
    local pid
    pid=$(property pktsieve MainPID)
    sleep 12
    [[ $(property pktsieve MainPID) == "$pid" ]]
    kill -STOP "$pid"
    eventually runs_anew pktsieve "$pid"
    is_logged warning "Watchdog timeout"
    blocks one nasty evil
}

outlasts_a_hung_filter() {
    local pid
    pid=$(property pktsieve MainPID)
    cat >/etc/pktsieve/hang.cl <<'END'
#include "pktsieve.h"
FILTER hang(const packet *pkt)
{
    while (pkt->ttl == 7 && *(volatile global const uchar *)pkt->payload != 0xff) {}
    return NEXT;
}
END
    cp $config /run/sound.toml
    printf '[[filters]]\nuse = "hang.cl"\n' >>$config
    systemctl reload pktsieve
    mv /run/sound.toml $config
    rm /etc/pktsieve/hang.cl
    fails ip netns exec one-left ping -q -c 1 -W 1 -t 7 -s 8 -p 00 192.0.2.2 >/dev/null
    blocks one nasty evil
    is_logged err 'loop for ever; suspect the filter "hang"'
    [[ $(property pktsieve MainPID) == "$pid" ]]
}

runs_an_xdp_instance_that_waits_for_its_interfaces() {
    { bridge two xdp && literals evil; } >/etc/pktsieve/fast.toml
    fails systemctl enable --quiet --now pktsieve@fast
    add_network two 192.0.2.1 192.0.2.2
    blocks two evil good
    sed -i s/evil/nasty/ /etc/pktsieve/fast.toml
    eventually systemctl is-active --quiet pktsieve@fast
    systemctl reload pktsieve@fast
    blocks two nasty evil
}

runs_an_nfqueue_instance() {
    add_network three 198.51.100.2 203.0.113.2
    ip address add 198.51.100.1/24 dev three-left
    ip address add 203.0.113.1/24 dev three-right
    ip -n three-left route add 203.0.113.0/24 via 198.51.100.1
    ip -n three-right route add 198.51.100.0/24 via 203.0.113.1
    echo 1 >/proc/sys/net/ipv4/ip_forward
    iptables-restore --noflush </usr/share/doc/pktsieve/examples/nfqueue.iptables
    { printf '[ports.router]\nnfqueue = "0-3"\n' && literals evil; } >/etc/pktsieve/router.toml
    systemctl start pktsieve@router
    blocks three evil good
    systemctl stop pktsieve@router
    # The rule has --queue-bypass.
    crosses three evil
}

keeps_instances_apart() {
    [[ ! -e /run/pktsieve-router && -S /run/pktsieve/control.sock ]]
    systemctl stop pktsieve
    [[ ! -e /run/pktsieve ]]
    fails crosses one good
    pktsieve ctl --socket /run/pktsieve-fast/control.sock stats --json | jq -e '.dropped == 2' >/dev/null
    systemctl start pktsieve
}

passes_doctor_as_the_service_user() {
    systemctl start dbus
    systemd-run --quiet --pipe --wait --uid=pktsieve -p AmbientCapabilities="CAP_NET_RAW CAP_NET_ADMIN CAP_BPF CAP_IPC_LOCK" \
        -E POCL_CACHE_DIR=/var/cache/pktsieve/pocl pktsieve doctor -c /etc/pktsieve/fast.toml >/run/doctor.out ||
        { cat /run/doctor.out && false; }
}

lets_the_kernel_carry_a_stopped_bridge() {
    add_network four 192.0.2.1 192.0.2.2
    { printf 'while_down = "forward"\noffload = true\n' && bridge four packet && literals evil; } >/etc/pktsieve/lasting.toml
    systemctl start pktsieve@lasting
    blocks four evil good
    systemctl stop pktsieve@lasting
    crosses four evil
    systemctl start pktsieve@lasting
    blocks four evil good
    pktsieve ctl --socket /run/pktsieve-lasting/control.sock stats --json | jq -e '.unjudged >= 2' >/dev/null
}

upgrades_what_runs() {
    local main instance since=@$((EPOCHSECONDS + 1))
    sleep 1
    main=$(property pktsieve MainPID) instance=$(property pktsieve@fast MainPID)
    [[ $(pings_lost_during one dpkg --install /test/2.deb) == 0 && $(pings_lost_during two dpkg --install /test/2.deb) == 0 ]]
    # Past the watchdog's time, so systemd hears the new processes.
    sleep 12
    fails is_logged info "Stopping|Failed|Watchdog" "$since"
    runs_anew pktsieve "$main"
    runs_anew pktsieve@fast "$instance"
    [[ $(property pktsieve@router ActiveState) == inactive && $(property pktsieve UnitFileState) == enabled ]]
    blocks one nasty evil
    blocks two nasty evil
}

uninstalls_cleanly() {
    dpkg --remove pktsieve >/dev/null
    [[ -z $(find /proc -maxdepth 1 -user pktsieve) && -e $config && -e /var/lib/pktsieve/hits.pcapng ]]
    [[ $(ip link show two-left) != *xdp* ]]
    fails crosses four good
    rm /etc/pktsieve/{fast,router,lasting}.toml
    dpkg --purge pktsieve >/dev/null
    [[ -z $(find /etc /run /usr /var -name '*pktsieve*' ! -name pktsieve-test-packages | tee -a /test/log) ]]
}

# The first release cannot hand over, so it is restarted once.
upgrades_from_the_first_release() {
    [[ -e /test/first.deb ]] || return 0
    dpkg --install /test/first.deb >/dev/null
    { bridge one packet && literals evil; } >$config
    systemctl start pktsieve
    blocks one evil good
    echo "pings lost by the upgrade: $(pings_lost_during one dpkg --install /test/2.deb)"
    blocks one evil good
    [[ $(pings_lost_during one pktsieve ctl restart) == 0 ]]
    blocks one evil good
}

for step in installs_and_stays_off is_hardened retries_the_unedited_config_slowly \
    filters_in_packet_mode_without_root keeps_its_socket_to_its_group reloads \
    survives_a_bad_config_and_an_upgrade_onto_it returns_after_every_kill returns_after_a_freeze \
    outlasts_a_hung_filter runs_an_xdp_instance_that_waits_for_its_interfaces runs_an_nfqueue_instance \
    keeps_instances_apart passes_doctor_as_the_service_user lets_the_kernel_carry_a_stopped_bridge \
    upgrades_what_runs uninstalls_cleanly upgrades_from_the_first_release; do
    $step
    echo "ok: ${step//_/ }"
done
touch /test/passed
