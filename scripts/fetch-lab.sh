#!/usr/bin/env bash
# Unpacks what the driver lab boots into target/drivers, and installs nothing: a Debian kernel that has igb's AF_XDP
# zero-copy (Linux 6.14), a static BusyBox, and a QEMU that has igb (8.0) unless the machine's own does.
set -euo pipefail

lab=$(realpath -m "$(dirname "$0")/../target/drivers")
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
kernel_suite=${KERNEL_SUITE:-trixie-backports}

fail() {
    echo "fetch-lab: $1" >&2
    exit 1
}

# use_suites SUITE...: gives apt a state of its own, so that the machine's sources and lists stay as they are.
use_suites() {
    local suite mirror
    # shellcheck disable=SC2016 # apt fills this in.
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
    [[ $mirror ]] || fail "apt knows no Debian mirror; run apt-get update, or set DEBIAN_MIRROR to one's address"
    rm -rf "$state"
    mkdir -p "$state"/{lists/partial,archives/partial,parts,root}
    for suite in "$@"; do
        echo "deb [arch=amd64 signed-by=$keyring] $mirror $suite main"
    done >"$state/sources.list"
    cat >"$state/apt.conf" <<END
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/parts";
Dir::State::Lists "$state/lists";
Dir::Cache "$state";
Debug::NoLocking "true";
APT::Sandbox::User "$(id -un)";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
    apt-get -c "$state/apt.conf" update -qq
}

# unpack FOLDER: the folder appears only when it is whole.
unpack() {
    local package
    for package in "$state"/archives/*.deb; do dpkg-deb -x "$package" "$state/root"; done
    mv "$state/root" "$1"
}

# kernel_parts PACKAGE: prints the packages with the kernel and its modules that it depends on.
kernel_parts() {
    apt-cache -c "$state/apt.conf" depends "$1" | sed -nE 's/^ *(Pre)?Depends: (linux-(image|binary|modules)-[0-9].*)/\2/p'
}

[[ $(uname -m) == x86_64 ]] || fail "the guest runs this machine's programs as x86-64; use such a machine"
mkdir -p "$lab"
state=$lab/apt
trap 'rm -rf "$state"' EXIT

if [[ ! -d $lab/kernel ]]; then
    echo "Unpacking the kernel of $kernel_suite into $lab/kernel" >&2
    use_suites "$kernel_suite"
    image=$(kernel_parts linux-image-amd64 | sed -n 1p)
    [[ $image ]] || fail "$kernel_suite has no kernel; set KERNEL_SUITE to a suite with Linux 6.14 or later"
    mapfile -t parts < <(kernel_parts "$image")
    (cd "$state/archives" && apt-get -c "$state/apt.conf" download -qq "$image" "${parts[@]}")
    unpack "$lab/kernel"
fi

release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
if [[ ! -d $lab/busybox ]]; then
    use_suites "$release"
    (cd "$state/archives" && apt-get -c "$state/apt.conf" download -qq busybox-static)
    unpack "$lab/busybox"
fi

if [[ ! -d $lab/qemu && $(qemu-system-x86_64 -device help 2>/dev/null) != *'"igb"'* ]]; then
    echo "Unpacking the QEMU of $release-backports into $lab/qemu" >&2
    use_suites "$release" "$release-backports"
    apt-get -c "$state/apt.conf" install -qq --download-only --no-install-recommends --reinstall \
        -t "$release-backports" qemu-system-x86 qemu-system-data seabios
    unpack "$lab/qemu"
fi
