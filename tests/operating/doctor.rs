//! `pktsieve doctor`, on machines that are really broken in each way.

use serde_json::Value;

use crate::isolated;
use crate::support::*;

const XDP_BRIDGE: &str = "ports.a = { interface = 'a', mode = 'xdp', to = 'b' }
ports.b = { interface = 'b', mode = 'xdp', to = 'a' }\n";
const VETHS: &str = "ip link add name a type veth peer a0; ip link add name b type veth peer b0
ip link set dev a0 up; ip link set dev b0 up; ip link set dev b up\n";

/// The fix of the finding with this status that says `part`.
#[track_caller]
fn fix(report: &Value, status: &str, check: &str, part: &str) -> String {
    let is_it = |found: &&Value| {
        found["status"] == status && found["check"] == check && found["message"].as_str().unwrap().contains(part)
    };
    let found = report["checks"].as_array().unwrap().iter().find(is_it);
    found.unwrap_or_else(|| panic!("no {status} {check} {part:?} in {report:#}"))["fix"].as_str().unwrap_or("").into()
}

#[test]
fn a_sound_machine_passes_with_a_warning_for_a_driver_that_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.write("vendors/pocl.icd", std::fs::read("/etc/OpenCL/vendors/pocl.icd").unwrap());
    sandbox.write("vendors/gone.icd", "libgone.so.1\n");
    let ran = Ran::of(sandbox.command(&["doctor"]).env("OCL_ICD_VENDORS", sandbox.path("vendors"))).succeeded();
    let text = String::from_utf8(ran.stdout).unwrap();
    let says = |status: &str, part: &str| text.lines().any(|line| line.starts_with(status) && line.contains(part));
    assert!(says("ok", "libOpenCL") && says("ok", "libpocl") && says("ok", "runs a filter"), "{text}");
    assert!(says("WARNING", "libgone.so.1") && says(" ", "vendors/gone.icd"), "{text}");
}

#[test]
fn no_driver_and_no_cache_are_told_apart() {
    let sandbox = Sandbox::new();
    let with = |variable, path| {
        Ran::of(sandbox.command(&["doctor", "--json"]).env(variable, sandbox.path(path))).failed(1, &["problem"]).json()
    };
    sandbox.write("file", "");
    assert!(fix(&with("OCL_ICD_VENDORS", ""), "problem", "driver", "no OpenCL runtime").contains("pocl-opencl-icd"));
    assert!(fix(&with("POCL_CACHE_DIR", "file/cache"), "problem", "cache", "no folder").contains("POCL_CACHE_DIR"));
}

#[test]
fn a_missing_loader_is_named() {
    let sandbox = Sandbox::new();
    let script = "for library in $(/sbin/ldconfig -p | awk '/libOpenCL/ { print $NF }'); do
        mount --bind /dev/null $library; done; $0 doctor --json";
    let Some(mut command) = isolated(&sandbox, script) else { return };
    let report = Ran::of(&mut command).failed(1, &["1 problem"]).json();
    assert!(fix(&report, "problem", "loader", "libOpenCL").contains("ocl-icd-libopencl1"));
}

#[test]
fn a_noexec_cache_fails_the_launch_and_not_the_doctor() {
    let sandbox = Sandbox::new();
    let script = "mkdir cache; mount -t tmpfs -o noexec none cache; POCL_CACHE_DIR=$PWD/cache $0 doctor --json";
    let Some(mut command) = isolated(&sandbox, script) else { return };
    let report = Ran::of(&mut command).failed(1, &["2 problems"]).json();
    fix(&report, "problem", "cache", "noexec");
    fix(&report, "problem", "device", "cannot run a filter");
}

#[test]
fn the_fixes_for_interfaces_work_as_printed() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", XDP_BRIDGE);
    let script = format!(
        "{VETHS}ip link set dev a mtu 3000; ip address add 192.0.2.1/24 dev b
        settings() {{ ip -d address | grep -oE '(mtu|inet|promiscuity) [^ ]+|,UP[,>]' | tr -d ',>'; ethtool -k a; }}
        settings >before; $0 doctor -c c.toml --json >first; settings | diff before - >&2
        $0 doctor -c c.toml | sed -n 's/.*: \\(ip .*\\|ethtool -K [ab] .*\\)/\\1/p' | sh -e >&2
        for _ in $(seq 600); do [ $(ip link | grep -c 'state UP') = 4 ] && break; sleep 0.1; done
        $0 doctor -c c.toml --json"
    );
    let Some(mut command) = isolated(&sandbox, &script) else { return };
    let after = Ran::of(&mut command).succeeded().json();
    let first = serde_json::from_slice(&sandbox.read("first")).unwrap();
    fix(&first, "warning", "interface", "\"a\" is down");
    fix(&first, "warning", "interface", "192.0.2.1/24");
    fix(&first, "warning", "mtu", "MTU 3000");
    fix(&first, "warning", "offloads", "VLAN tags");
    fix(&after, "note", "offloads", "checksums");
    let is_mended = |found: &Value| found["status"] != "warning" || found["check"] == "gpu";
    assert!(after["checks"].as_array().unwrap().iter().all(is_mended), "{after:#}");
}

#[test]
fn what_stops_a_config_from_running_is_a_problem() {
    let sandbox = Sandbox::new();
    let more = "ports.c = { interface = 'absent' }\nports.d = { interface = 'a0', mode = 'xdp' }
        filters = [{ use = 'ip_list', args.list = 'absent.txt' }]";
    sandbox.write("c.toml", format!("{XDP_BRIDGE}{more}"));
    let script = format!(
        "{VETHS}ip link set dev a0 mtu 20000; ulimit -l 64
        setpriv --bounding-set -net_raw,-bpf,-sys_admin,-ipc_lock $0 doctor -c c.toml --json"
    );
    let Some(mut command) = isolated(&sandbox, &script) else { return };
    let report = Ran::of(&mut command).failed(1, &["5 problems"]).json();
    assert!(fix(&report, "problem", "capabilities", "need cap_net_raw,cap_bpf,").contains("setcap"));
    assert!(fix(&report, "problem", "locked memory", "64.00 KiB").contains("memlock"));
    assert!(fix(&report, "problem", "interface", "c.toml:3: there is no interface").contains("a0"));
    assert!(fix(&report, "problem", "interface", "MTU 20000").contains("mtu 16384"));
    fix(&report, "problem", "config", "absent.txt");
}

#[test]
fn a_config_that_cannot_be_read_is_bad_input() {
    let sandbox = Sandbox::new();
    sandbox.write("c.toml", "\nbogus = 1");
    sandbox.pktsieve(&["doctor", "-c", "c.toml"]).failed(2, &["c.toml:2"]);
}
