"""Run Suricata once over all four captures, and store its alerts."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from alerts import read_eve, write_alerts
from generate import CAPTURES, ORACLE
from wire import PCAP_HEADER

# Room for every flow and alert, and no randomness. A packet-alert-max over 255 would fall back to 15.
SETTINGS = {
    **{f"{part}.memcap": "2GiB" for part in ("flow", "stream", "stream.reassembly", "host", "detect.thresholds")},
    "packet-alert-max": "255",
    "stream.reassembly.randomize-chunk-size": "no",
}
OUTPUTS = """outputs:
  - eve-log: {enabled: yes, filename: eve.json, types: [alert: {metadata: no, tagged-packets: no}]}
  - eve-log: {enabled: yes, filename: stats.json, types: [stats]}
"""
LOSS = re.compile(r"^(flow|http)\.memcap$|memcap_drop$|alert_queue_overflow|emerg_mode_entered|reassembly_gap")


def losses(counters: dict[str, object], prefix: str = "") -> list[str]:
    found = []
    for name, value in counters.items():
        if isinstance(value, dict):
            found += losses(value, f"{prefix}{name}.")
        elif value and LOSS.search(prefix + name):
            found.append(f"{prefix}{name}={value}")
    return found


def run_suricata(suricata: Path, config: Path, rules: Path, folder: Path, external_any: bool) -> None:
    with TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        with (scratch / "all.pcap").open("wb") as merged:
            merged.write(PCAP_HEADER)
            for capture in CAPTURES:
                with (folder / f"{capture}.pcap").open("rb") as pcap:
                    pcap.seek(len(PCAP_HEADER))
                    shutil.copyfileobj(pcap, merged)
        (scratch / "suricata.yaml").write_text(re.sub(r"(?m)^outputs:\n(?:[ #].*\n|\n)*", OUTPUTS, config.read_text()))
        settings = SETTINGS | ({"vars.address-groups.EXTERNAL_NET": "any"} if external_any else {})
        command: list[str | Path] = [suricata, "-c", scratch / "suricata.yaml", "-S", rules, "-r", scratch / "all.pcap"]
        command += ["-l", scratch, "-k", "none", "--runmode", "single"]
        command += [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        with (folder / "suricata.log").open("w") as log:
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)
        if lost := losses(json.loads((scratch / "stats.json").read_text().splitlines()[-1])["stats"]):
            raise ValueError(f"Suricata may have lost alerts: {', '.join(lost)}")
        write_alerts(folder / ORACLE, read_eve(scratch / "eve.json"))
        (scratch / "eve.json").replace(folder / "suricata.eve.json")
