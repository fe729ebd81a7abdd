#!/usr/bin/env python3
"""Tests the Containerfile and the Helm chart with no container engine. It needs root, and on the PATH helm, kubectl,
etcd, kube-apiserver and kube-controller-manager. The servers run in a network namespace of their own.
"""

import argparse
import ctypes
import filecmp
import json
import os
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from container_lab.cluster import Cluster, wait_for
from container_lab.image import build
from namespaces import CLONE_NEWNET, run

REPOSITORY = Path(__file__).resolve().parent.parent


def install(cluster: Cluster, name: str, values: dict[str, object], *flags: str) -> str:
    command = [
        "helm",
        cluster.config,
        "upgrade",
        "--install",
        "-n",
        name,
        name,
        f"{REPOSITORY}/packaging/helm/pktsieve",
    ]
    return subprocess.check_output([*command, "-f-", *flags], input=json.dumps({"image": "test"} | values), text=True)


def check(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"failed: {what}")
    print(f"ok: {what}", flush=True)


def hunt(cluster: Cluster) -> None:
    work = cluster.work
    (work / "archive").mkdir()
    (work / "alone").mkdir()
    (work / "alone/indicators.txt").write_text("198.18.0.7\n")
    mounts = {"/archive": (work / "archive", "rw"), "/tmp": (work / "alone", "rw")}
    alone = """for seed in 1 2 3 4; do pktsieve gen -w /archive/$seed.pcap --count 20000 --seed $seed; done
        cd /tmp && pktsieve hunt /archive --indicators indicators.txt --out ."""
    subprocess.run(cluster.image.command(["sh", "-c", alone], mounts, False), check=True)

    cluster.kubectl("create", "namespace", "hunt")
    cluster.kubectl("label", "namespace", "hunt", "pod-security.kubernetes.io/enforce=restricted")
    claims = {"archiveClaim": "archive", "outClaim": "out"}
    values = {"enabled": True, "shards": 2, "indicators": "198.18.0.7\n", "args": ["--part-size", 1], **claims}
    install(cluster, "hunt", {"hunt": values})
    ran: list[str] = []

    def run_pods() -> object:
        for pod in cluster.get("hunt", "pods", "--field-selector=status.phase=Pending")["items"]:
            index = pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]
            # The first pod fails, and with one kubelet the merge must not wait for its retry.
            if index == "2" and len(ran) < 3:
                continue
            status = (
                subprocess.run(cluster.in_container(pod, pod["spec"]["containers"][0]), check=False).returncode
                if ran
                else 1
            )
            phase = json.dumps({"status": {"phase": "Failed" if status else "Succeeded"}})
            cluster.kubectl("-n", "hunt", "patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", phase)
            ran.append(index)
        return cluster.get("hunt", "job", "hunt-hunt-1")["status"].get("completionTime")

    wait_for("the Job", run_pods)
    check(sorted(ran) == ["0", "0", "1", "2"], f"the Job retries a failed index, under the restricted policy: {ran}")
    names = ["hits.pcapng", "report.csv", "report.html"]
    check(
        filecmp.cmpfiles(work / "alone", work / "out/hunt", names, False)[0] == names, "it gives what one machine does"
    )
    check("198.18.0.7" in (work / "out/hunt/report.csv").read_text(), "it has hits")
    install(cluster, "hunt", {"hunt": values, "gpu": {"count": 1}})
    container = cluster.get("hunt", "job", "hunt-hunt-2")["spec"]["template"]["spec"]["containers"][0]
    check(container["resources"]["limits"]["nvidia.com/gpu"] == "1" and "gpu" in container["args"], "it asks for a GPU")


def daemon(cluster: Cluster) -> None:
    def values(entries: str) -> dict[str, object]:
        config = "ports.own.interface = 'own'\n[[filters]]\nuse = 'ip_list'\nargs.list = 'list.txt'\n"
        return {"daemon": {"enabled": True, "config": config, "files": {"list.txt": entries}}}

    def has_entries(count: int) -> bool:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open("http://127.0.0.1:9464/metrics") as page:
            return f'argument="list"}} {count}\n' in page.read().decode()

    install(cluster, "daemon", values("203.0.113.1\n"), "--create-namespace")
    wait_for("the DaemonSet's pod", lambda: cluster.get("daemon", "pods")["items"])
    pod = cluster.get("daemon", "pods")["items"][0]
    main = pod["spec"]["containers"][0]
    probe = cluster.in_container(pod, main, main["readinessProbe"]["exec"]["command"])
    check(subprocess.run(probe, capture_output=True, check=False).returncode, "the pod is not ready before it starts")
    for container in pod["spec"]["containers"]:
        cluster.start(cluster.in_container(pod, container), container["name"])
    wait_for("the readiness probe", lambda: subprocess.run(probe, capture_output=True, check=False).returncode == 0)
    check(has_entries(1), "the daemon runs with NET_RAW alone, and serves metrics")
    wait_for("the first reload", (cluster.work / "reload.log").read_text)
    install(cluster, "daemon", values("203.0.113.1\n203.0.113.2\n"))
    cluster.volume(pod, "config")
    wait_for("a reload", lambda: has_entries(2))
    check(
        cluster.get("daemon", "daemonset", "daemon-daemon")["metadata"]["generation"] == 1,
        "a new list needs no new pod",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="take this pktsieve, and leave out the stage that builds it")
    parser.add_argument("--mirror", default="", help="Debian's, for debootstrap")
    args, base = parser.parse_args(), REPOSITORY / "target/bookworm"
    run(f"{REPOSITORY}/scripts/install-packages.sh live container")
    if not base.exists():
        run(f"debootstrap --variant=minbase bookworm {base}.partial {args.mirror}")
        os.rename(f"{base}.partial", base)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        image = build(REPOSITORY, base, Path(folder), args.binary)
        if ctypes.CDLL(None).unshare(CLONE_NEWNET):
            raise SystemExit("cannot make a network namespace")
        for step in "set lo up", "add own type veth peer name other", "set own up", "set other up":
            run(f"ip link {step}")
        cluster = Cluster(Path(folder), image, stack)
        try:
            hunt(cluster)
            daemon(cluster)
        except BaseException:
            subprocess.run(["tail", "-n", "8", *Path(folder).glob("*.log")], check=False)
            raise


if __name__ == "__main__":
    main()
