#!/usr/bin/env bash
# Boots a Debian container with real systemd and no outside network, and runs packaging/test/inside.sh there.
# The tree is made if it is absent, and the test leaves no trace in it. MIRROR names a Debian mirror, and
# FIRST_DEB the package of the first release, to upgrade from.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
# shellcheck source=scripts/namespaces.sh
source "$repository/scripts/namespaces.sh"

(($# == 1 || $# == 2)) || fail "usage: $0 PKTSIEVE-BINARY [TREE]" 2
begin "$1"
tree=$(realpath -m "${2:-$repository/target/container}")
"$repository/scripts/install-packages.sh" deb container

# Two revisions, to try an upgrade.
for revision in 1 2; do
    package=$(DEB_REVISION=$revision "$repository/scripts/build-deb.sh" "$pktsieve" "$folder")
    mv "$package" "$folder/$revision.deb"
done
cp "$repository/packaging/test/inside.sh" "$folder"
[[ -z ${FIRST_DEB:-} ]] || cp "$FIRST_DEB" "$folder/first.deb"

if [[ ! -e $tree ]]; then
    # The binary needs this machine's C library or a later one.
    # shellcheck source=/dev/null
    suite=${SUITE:-$(. /etc/os-release && [[ $ID == debian ]] && echo "$VERSION_CODENAME" || echo stable)}
    debootstrap --variant=minbase "$suite" "$tree.partial" ${MIRROR:+"$MIRROR"}
    mv "$tree.partial" "$tree"
fi
[[ -f $tree/etc/debian_version && $tree != / ]] || fail "$tree is no container; name a folder that does not exist" 2

nspawn=(systemd-nspawn --quiet --directory="$tree" --machine="pktsieve-test-$$" --register=no --keep-unit)
# Of OpenCL and libpcap the tree gets only what the package asks for, which tests its Depends.
wanted="systemd-sysv, dbus, iproute2, iputils-ping, iptables, jq, curl, $(dpkg-deb --field "$folder/1.deb" Depends)"
if [[ $(cat "$tree/etc/pktsieve-test-packages" 2>/dev/null) != "$wanted" ]]; then
    "${nspawn[@]}" --pipe apt-get update -qq
    "${nspawn[@]}" --pipe --setenv=DEBIAN_FRONTEND=noninteractive apt-get satisfy -y -qq --no-install-recommends "$wanted"
    echo "$wanted" >"$tree/etc/pktsieve-test-packages"
fi

touch "$folder/log"
timeout --kill-after=30 900 "${nspawn[@]}" --boot --volatile=overlay --private-network --console=read-only \
    --capability=CAP_BPF,CAP_IPC_LOCK --system-call-filter=bpf --bind="$folder:/test" \
    systemd.run=/test/inside.sh systemd.run_success_action=poweroff systemd.run_failure_action=poweroff \
    </dev/null >"$folder/console" 2>&1 &
tail -n +1 --follow --pid=$! "$folder/log"
[[ -s $folder/log ]] || fail "the container did not boot: $(tail -n 20 "$folder/console")"
[[ -e $folder/passed ]] || fail "failed"
