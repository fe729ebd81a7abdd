#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing for the named purposes: run, live, deb, test, lint,
# bench, container, drivers, bpf, slurm, fuzz. The purpose promtool unpacks that one program into target/tools, as its package would start
# a server.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

tools=$(realpath -m "$(dirname "$0")/../target/tools")
missing=()
needs_promtool=
need_command() { command -v "$1" >/dev/null || missing+=("$2"); }
need_library() { [[ $(ldconfig -p) == *"$1"* ]] || missing+=("$2"); }

for purpose in "$@"; do
    case $purpose in
    run)
        need_command cc build-essential
        need_library libOpenCL.so.1 ocl-icd-libopencl1
        need_library libpcap.so libpcap0.8
        [[ -e /etc/OpenCL/vendors/pocl.icd ]] || missing+=(pocl-opencl-icd)
        ;;
    live)
        need_command ip iproute2
        need_command ping iputils-ping
        need_command pgrep procps
        ;;
    deb) need_command dpkg-shlibdeps dpkg-dev ;;
    container)
        need_command debootstrap debootstrap
        need_command systemd-nspawn systemd-container
        ;;
    fuzz)
        need_command clang clang
        need_command g++ g++
        compgen -G '/usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-*.a' >/dev/null || missing+=(libclang-rt-dev)
        ;;
    slurm)
        need_command sbatch slurm-wlm
        need_command munged munge
        ;;
    bpf)
        need_command clang clang
        need_command llvm-strip llvm
        [[ -e /usr/include/bpf/bpf_helpers.h ]] || missing+=(libbpf-dev)
        ;;
    drivers)
        need_command qemu-system-x86_64 qemu-system-x86
        need_command depmod kmod
        need_command ethtool ethtool
        need_command python3 python3
        ;;
    test)
        for tool in curl oclgrind tshark tcpdump ethtool iptables jq tmux python3; do need_command "$tool" "$tool"; done
        need_command dig bind9-dnsutils
        need_command script bsdutils
        command -v clangd-15 >/dev/null || need_command clangd clangd
        ;;
    promtool) command -v promtool >/dev/null || [[ -x $tools/promtool ]] || needs_promtool=prometheus ;;
    bench)
        need_command tcpdump tcpdump
        need_command dpdk-testpmd dpdk-dev
        need_command xdp-filter xdp-tools
        need_command ethtool ethtool
        need_command g++ g++
        need_command pkg-config pkg-config
        pkg-config --exists libdpdk 2>/dev/null || missing+=(libdpdk-dev)
        [[ $(uname -m) != x86_64 ]] || pkg-config --exists libhs 2>/dev/null || missing+=(libhyperscan-dev)
        ;;
    lint)
        need_command shellcheck shellcheck
        need_command g++ g++
        python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
        ;;
    *)
        echo "usage: $0 (run | live | deb | test | lint | bench | container | drivers | bpf | slurm | fuzz | promtool)..." >&2
        exit 2
        ;;
    esac
done
[[ ${missing[*]}$needs_promtool ]] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install your distribution's equivalents of these Debian packages: ${missing[*]} $needs_promtool" >&2
    exit 1
fi
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
if ((${#missing[@]})); then
    echo "Installing missing packages: ${missing[*]}" >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi
if [[ $needs_promtool ]]; then
    echo "Unpacking promtool into $tools" >&2
    download=$(mktemp -d)
    trap 'rm -rf "$download"' EXIT
    cd "$download"
    # Later releases give it a package of its own.
    apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
    dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool
    install -D usr/bin/promtool "$tools/promtool"
fi
