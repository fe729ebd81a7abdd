"""A real Kubernetes control plane on loopback, and a stand-in for a kubelet that runs its pods in an image's tree."""

import json
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .image import Image


def wait_for(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.5)


class Cluster:
    def __init__(self, work: Path, image: Image, stack: ExitStack) -> None:
        self.work, self.image, self.stack, self.config = work, image, stack, f"--kubeconfig={work}/kubeconfig"
        key, token = work / "key", secrets.token_hex()
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (work / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        authority = f"--certificate-authority={work}/apiserver.crt"
        self.start(["etcd", f"--data-dir={work}/etcd"], "etcd")
        flags = f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir={work} --bind-address=127.0.0.1
            --advertise-address=192.0.2.1 --service-account-issuer=test --service-account-key-file={key}
            --service-account-signing-key-file={key} --token-auth-file={work}/tokens --service-cluster-ip-range=10.0.0.0/24"""
        self.start(["kube-apiserver", *flags.split()], "apiserver")
        wait_for("its certificate", (work / "apiserver.crt").exists)
        self.kubectl("config", "set-cluster", "test", "--server=https://127.0.0.1:6443", authority)
        self.kubectl("config", "set-credentials", "test", f"--token={token}")
        self.kubectl("config", "set-context", "test", "--cluster=test", "--user=test")
        self.kubectl("config", "use-context", "test")
        is_ready = ["kubectl", self.config, "get", "--raw=/readyz"]
        wait_for("the API server", lambda: subprocess.run(is_ready, capture_output=True, check=False).returncode == 0)
        flags = "--secure-port=0 --leader-elect=false --controllers=job,daemonset,serviceaccount"
        self.start(["kube-controller-manager", self.config, *flags.split()], "controllers")
        self.kubectl("create", "-f-", given={"apiVersion": "v1", "kind": "Node", "metadata": {"name": "one"}})
        self.kubectl("taint", "node", "one", "node.kubernetes.io/not-ready-")

    def start(self, command: Sequence[str], name: str) -> "subprocess.Popen[bytes]":
        log = self.stack.enter_context((self.work / f"{name}.log").open("a"))
        process = self.stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        self.stack.callback(process.kill)
        return process

    def kubectl(self, *words: str, given: object = None) -> str:
        return subprocess.check_output(["kubectl", self.config, *words], input=json.dumps(given), text=True)

    def get(self, namespace: str, *words: str) -> Any:
        return json.loads(self.kubectl("-n", namespace, "get", *words, "-ojson"))

    def volume(self, pod: Any, name: str) -> Path:
        """A claim is the folder of its name. A ConfigMap's is brought up to date, through a link as a kubelet's is."""
        volume = next(volume for volume in pod["spec"]["volumes"] if volume["name"] == name)
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder: Path = self.work / (claim or f"{pod['metadata']['name']}-{name}")
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        if "configMap" in volume:
            version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
            version.chmod(0o755)
            for key, text in self.get(pod["metadata"]["namespace"], "cm", volume["configMap"]["name"])["data"].items():
                (version / key).write_text(text)
                if not (folder / key).is_symlink():
                    (folder / key).symlink_to(f"..data/{key}")
            (folder / "..next").symlink_to(version.name)
            (folder / "..next").rename(folder / "..data")
        return folder

    def in_container(self, pod: Any, container: Any, words: Sequence[str] = ()) -> list[str]:
        """With the user, the capabilities and the mounts that the pod asks for."""
        mounts = {
            mount["mountPath"]: (self.volume(pod, mount["name"]), "ro" if mount.get("readOnly") else "rw")
            for mount in container["volumeMounts"]
            if not mount["name"].startswith("kube-api")
        }
        ids, context = pod["spec"]["securityContext"], container["securityContext"]
        allowed = ",".join(["-all", *(f"+{name.lower()}" for name in context["capabilities"].get("add", []))])
        index = pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", "")
        prefix = f"""env --chdir={container.get("workingDir", "/")} JOB_COMPLETION_INDEX={index} setpriv --no-new-privs
            --reuid={ids["runAsUser"]} --regid={ids["runAsGroup"]} --clear-groups --bounding-set={allowed}"""
        words = words or container["command"] + container.get("args", [])
        return self.image.command([*prefix.split(), *words], mounts, not context["readOnlyRootFilesystem"])
