"""Follows the Containerfile's steps in debootstrap trees, and runs containers in the result with chroot."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Image:
    tree: Path
    env: dict[str, str] = field(default_factory=lambda: {"PATH": PATH})
    user: str = "0:0"

    def command(self, words: Sequence[str], mounts: Mapping[str, tuple[Path, str]], is_writable: bool) -> list[str]:
        """Each mount has its source, and ro or rw."""
        everything = {
            "/dev": (Path("/dev"), "rw"),
            "/proc": (Path("/proc"), "rw"),
            "/sys": (Path("/sys"), "ro"),
            **mounts,
        }
        steps = [["mount", "--bind", "-o", "rw" if is_writable else "ro", str(self.tree), str(self.tree)]]
        for target, (source, access) in everything.items():
            (self.tree / target[1:]).mkdir(parents=True, exist_ok=True)
            steps.append(["mount", "--rbind", "-o", access, str(source), str(self.tree / target[1:])])
        steps.append(
            ["exec", "chroot", str(self.tree), "env", *(f"{name}={it}" for name, it in self.env.items()), *words]
        )
        return ["unshare", "--mount", "sh", "-c", " && ".join(map(shlex.join, steps))]


def build(repository: Path, base: Path, work: Path, binary: Path | None) -> Image:
    """This machine's Rust stands in for the rust image. With a `binary`, the stage that builds it is left out."""
    stages: dict[str, Image] = {}
    mounts: dict[str, tuple[Path, str]] = {}
    lines = (repository / "Containerfile").read_text().replace("\\\n", " ").splitlines()
    steps = [line.split(" ", 1) for line in lines if line and not line.startswith("#")]
    last_from = max(index for index, (verb, _) in enumerate(steps) if verb == "FROM")
    for verb, rest in steps[last_from if binary else 0 :]:
        words = rest.split()
        if verb == "FROM":
            image = stages[words[-1]] = Image(work / f"stage-{len(stages)}")
            subprocess.run(["cp", "-a", base, image.tree], check=True)
            mounts = lend_rust(image, repository) if words[0].startswith("rust:") else {}
        elif verb == "RUN":
            subprocess.run(image.command(["sh", "-c", rest], mounts, True), check=True, stdout=subprocess.DEVNULL)
        elif verb == "COPY" and words[0].startswith("--from="):
            source = binary or stages[words[0].removeprefix("--from=")].tree / words[1][1:]
            shutil.copy(source, image.tree / words[2][1:])
        elif verb == "COPY":
            ignored = shutil.ignore_patterns(*(repository / ".dockerignore").read_text().split())
            shutil.copytree(repository / words[0], image.tree / words[1][1:], ignore=ignored)
        elif verb == "ENV":
            image.env.update(word.partition("=")[::2] for word in words)
        elif verb == "USER":
            image.user = rest
        elif verb != "ENTRYPOINT":
            raise SystemExit(f"the Containerfile's {verb} is unknown here; add it to {__file__}")
    return image


def lend_rust(image: Image, repository: Path) -> dict[str, tuple[Path, str]]:
    install = "apt-get update -qq && apt-get install -y -qq --no-install-recommends gcc libc6-dev make"
    subprocess.run(image.command(["sh", "-c", install], {}, True), check=True, stdout=subprocess.DEVNULL)
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    toolchain = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    # What this machine has built already is not built again.
    image.env |= {"PATH": f"{toolchain}/bin:{PATH}", "CARGO_HOME": str(cargo), "CARGO_NET_OFFLINE": "true"}
    image.env |= {"CARGO_TARGET_DIR": str(repository / "target"), "PCRE2_SYS_STATIC": "1"}
    return {str(folder): (folder, "rw") for folder in (cargo, toolchain, repository / "target")}
