#!/usr/bin/env python3
"""Run pktsieve on Linux's igb and virtio-net drivers, in one emulated machine that has no way out.

Each of its ports is cabled to an e1000 in the same guest. It prints a line for each case, and fails if any does.
scripts/fetch-lab.sh unpacks what it boots.
"""

import argparse
import json
import lzma
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from driver_lab.cases import CASES
from driver_lab.daemon import CHAINS, POCL_SETTINGS, bridge_config
from driver_lab.rig import CABLES, SECOND_PEER_MAC, TWO_QUEUES

SCRIPTS = Path(__file__).resolve().parent
LAB = SCRIPTS.parent / "target/drivers"
MODULES = ["9pnet_virtio", "9p", "igb", "e1000", "virtio_net", "8021q", "bonding", "sch_ingress", "cls_bpf"]
MODULES += ["ip_gre", "ip6_gre", "ipip", "ip6_tunnel", "vxlan", "geneve"]
MOST_SECONDS = 1800

# The machine's own files are the guest's root, read-only. It writes only to /run, and to this run's folder.
INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
over_9p="/busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000"
$over_9p,ro,cache=loose root /root
/busybox mount -t proc none /root/proc
/busybox mount -t sysfs none /root/sys
/busybox mount -t devtmpfs none /root/dev
/busybox mount -t tmpfs none /root/run
/busybox mkdir /root/dev/shm /root/run/lab
$over_9p lab /root/run/lab
exec /busybox switch_root /root {command}
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_initramfs(version: str, command: list[str], path: Path) -> None:
    busybox, prefix = next((LAB / "busybox").rglob("bin/busybox")), LAB / "kernel/usr"
    if not (prefix / "lib/modules" / version / "modules.dep").exists():
        subprocess.run(["depmod", "-b", prefix, version], check=True, stderr=subprocess.DEVNULL)
    needed = output_of("modprobe", "-C", os.devnull, "-d", prefix, "-S", version, "--show-depends", "-a", *MODULES)
    modules = dict.fromkeys(line.split()[1] for line in needed.splitlines() if line.startswith("insmod "))
    with TemporaryDirectory() as name, path.open("wb") as archive:
        root = Path(name)
        for folder in ("modules", "root"):
            (root / folder).mkdir()
        for number, module in enumerate(modules):
            (root / f"modules/{number:03}.ko").write_bytes(lzma.decompress(Path(module).read_bytes()))
        shutil.copy(busybox, root)
        (root / "init").write_text(INIT.format(command=shlex.join(command)))
        (root / "init").chmod(0o755)
        names = "\n".join(str(file.relative_to(root)) for file in root.rglob("*")).encode()
        pack = [str(busybox), "cpio", "-o", "-H", "newc"]
        subprocess.run(pack, input=names, cwd=root, stdout=archive, stderr=subprocess.DEVNULL, check=True)


def compile_chains(binary: Path, folder: Path) -> None:
    """Fills the guest's cache from here, as a compiler takes minutes under emulation."""
    for chain in CHAINS:
        config = folder / "chain.toml"
        config.write_text(bridge_config(("a", "b"), ("packet", "packet"), chain))
        environment = os.environ | POCL_SETTINGS | {"POCL_CACHE_DIR": str(LAB / "pocl")}
        # Kernels differ with the number of CPUs. What is refused here is refused in the guest too, and reported there.
        command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), str(binary), "check", "-c", str(config)]
        subprocess.run(command, env=environment, capture_output=True, check=False)
    shutil.copytree(LAB / "pocl", folder / "pocl")


def cabling() -> list[str]:
    """Hubs join the guest's cards to each other, and to nothing else."""
    options = ["-global", "virtio-net-pci.mq=on", "-global", "virtio-net-pci.romfile="]

    def plug(model: str, mac: str, hub: int) -> None:
        name = f"end{len(options)}"
        options.extend(["-netdev", f"hubport,id={name},hubid={hub}"])
        options.extend(["-device", f"{model},netdev={name},mac={mac},romfile="])

    for cable in CABLES:
        plug("e1000", cable.peer_mac, cable.number)
        if cable.name != TWO_QUEUES:
            plug(cable.model, cable.port_mac, cable.number)
            continue
        # A virtio card has a queue for each backend of its backend's name. QEMU refuses equal ids, but `-net nic`
        # makes a port on hub 0 with this name unchecked. So there can be one such card, with two queues.
        options += ["-netdev", f"hubport,id=hub0port0,hubid={cable.number}"]
        options += ["-net", f"nic,model={cable.model},macaddr={cable.port_mac}"]
        # By `-net` as well, which comes last: a port made before that one would change its name.
        options += ["-net", f"nic,model=e1000,macaddr={SECOND_PEER_MAC}", "-global", "e1000.romfile="]
    return options


def emulator(version: str, folder: Path) -> list[str]:
    own = LAB / "qemu/usr"
    command = ["qemu-system-x86_64"]
    if own.exists():
        command = [f"{own}/bin/{command[0]}", "-L", f"{own}/share/qemu", "-L", f"{own}/share/seabios"]
    kernel = next(path for path in (LAB / "kernel").rglob("vmlinuz*") if version in str(path))
    # One CPU, as virtio-net takes spare queues for XDP only if it has one for each.
    command += ["-machine", "q35", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "3G"]
    command += ["-nodefaults", "-display", "none", "-no-reboot"]
    command += ["-kernel", str(kernel), "-initrd", f"{folder}/initramfs"]
    command += ["-append", "console=ttyS0 panic=-1 mitigations=off net.ifnames=0 fb_tunnels=none"]
    command += ["-serial", f"file:{folder}/console.log", "-serial", "stdio"]
    command += ["-virtfs", "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap"]
    command += ["-virtfs", f"local,path={folder},mount_tag=lab,security_model=none"]
    return command + cabling()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="cases: " + " ".join(CASES))
    parser.add_argument("binary", type=Path)
    parser.add_argument("cases", nargs="*", help="names, or parts of names; all by default")
    options = parser.parse_args()
    for part in options.cases:
        if not any(part in name for name in CASES):
            parser.error(f"no case has {part!r} in its name; --help lists them")
    if not os.access(options.binary, os.X_OK):
        parser.error(f"{options.binary} is no program; give the path of the pktsieve binary")
    chosen = [name for name in CASES if any(part in name for part in options.cases or [""])]

    os.environ["PATH"] += ":/usr/sbin:/sbin"
    subprocess.run([SCRIPTS / "fetch-lab.sh"], check=True)
    version = next((LAB / "kernel/usr/lib/modules").iterdir()).name
    folder = Path(mkdtemp(prefix="run-", dir=LAB))
    # A copy, so that a build meanwhile does no harm.
    binary = Path(shutil.copy(options.binary, folder / "pktsieve"))
    compile_chains(binary, folder)
    guest = ["/usr/bin/env", f"PYTHONPATH={SCRIPTS}", sys.executable, "-B", "-m", "driver_lab.guest", *chosen]
    make_initramfs(version, guest, folder / "initramfs")
    print(f"Linux {version}; logs in {folder}", flush=True)
    try:
        with (folder / "qemu.log").open("w") as log:
            command = emulator(version, folder)
            subprocess.run(command, stdin=subprocess.DEVNULL, stderr=log, timeout=MOST_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        print(f"the guest was stopped after {MOST_SECONDS} seconds")
    finally:
        binary.unlink()
        (folder / "initramfs").unlink()
        shutil.rmtree(folder / "pocl")

    report = folder / "passed.json"
    if not report.exists():
        print(f"the guest did not finish; see console.log and qemu.log in {folder}")
        return 1
    passed = json.loads(report.read_text())
    print(f"{len(passed)} of {len(chosen)} cases passed")
    return int(passed != chosen)


if __name__ == "__main__":
    sys.exit(main())
