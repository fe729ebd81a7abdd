//! `pktsieve extcap`, as tshark runs it.

use std::process::{Command, Stdio};

use crate::support::{Ran, Sandbox, datagram, eventually, needs_own_network, socket, udp};
use crate::{assert_has, printed};

/// `run` would bridge the two ports and write the file.
const CONFIG: &str = r#"[ports.wan]
interface = "a1"
mode = "xdp"
to = "lan"
[ports.lan]
interface = "b0"
to = "wan"
[ports.evidence]
file = "hits.pcapng"
[[filters]]
use = "acl"
args = { rules = ["drop udp to port 7", "forward udp to port 8"] }
action = "copy:evidence"
"#;

/// tshark looks at every interface that it finds, so this thread and its children get a network of their own.
fn installed_in_own_network() -> Option<Sandbox> {
    needs_own_network()?;
    let sandbox = Sandbox::new();
    sandbox.write("it's here/Site.toml", CONFIG);
    let mut install = sandbox.command(&["extcap", "--install", "-c", "it's here/Site.toml"]);
    Ran::of(at_home(&mut install, &sandbox)).succeeded();
    Some(sandbox)
}

fn at_home<'a>(command: &'a mut Command, sandbox: &Sandbox) -> &'a mut Command {
    // PoCL's cache stays where it is, for its compiled kernels.
    let cache = std::env::var_os("XDG_CACHE_HOME").or(std::env::home_dir().map(|home| home.join(".cache").into()));
    command.env("HOME", sandbox.path("home")).env_remove("XDG_CONFIG_HOME").env("XDG_CACHE_HOME", cache.unwrap())
}

/// It prints each packet's destination port and comment.
fn tshark(sandbox: &Sandbox, settings: &[&str]) -> Command {
    let mut command = Command::new("tshark");
    command.args("-n -i pktsieve_site -a duration:60 -T fields -e udp.dstport -e frame.comment".split(' '));
    command.args(settings.iter().flat_map(|setting| ["-o".to_owned(), format!("extcap.pktsieve_site.{setting}")]));
    at_home(&mut command, sandbox).current_dir(sandbox.path(""));
    command
}

fn to_port(port: u16) -> Vec<u8> {
    udp(socket("192.0.2.1:1000"), socket(&format!("192.0.2.2:{port}")), b"x")
}

#[test]
fn tshark_gets_what_the_chain_picks_from_a_file() {
    let Some(sandbox) = installed_in_own_network() else { return };
    sandbox.capture("in.pcap", &[to_port(7), to_port(8), datagram("")]);
    let capture = |command: &mut Command| printed(&Ran::of(command).succeeded());
    assert_eq!(capture(&mut tshark(&sandbox, &["read:in.pcap"])), "8\tfilter=acl rule=1\n2000\t\n");
    let mut selected = tshark(&sandbox, &["read:in.pcap", "show:matched"]);
    assert_eq!(capture(selected.args(["-f", "not port 8"])), "7\tfilter=acl rule=0\n");
    assert_has(&Ran::of(&mut tshark(&sandbox, &["listen:nothing0"])).stderr, &["nothing0"]);
}

#[test]
fn a_live_capture_only_listens() {
    let Some(sandbox) = installed_in_own_network() else { return };
    let ip = |line: &str| printed(&Ran::of(Command::new("ip").args(line.split(' '))).succeeded());
    std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1").unwrap();
    ip("link add a0 type veth peer name a1");
    ip("link add b0 type veth peer name b1");
    ip("address add 192.0.2.2/24 dev a1");
    for name in ["a0", "a1", "b0", "b1"] {
        ip(&format!("link set {name} up"));
    }
    let mut command = tshark(&sandbox, &["show:all"]);
    let capture = command.args(["-c", "4"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(eventually(|| ip("-d link show b0").contains("promiscuity 1")));
    assert!(!ip("link show a1").contains("xdp"));
    for to in ["192.0.2.2:8", "192.0.2.2:7"] {
        let flags = ["gen", "--send", "a0", "--count", "2", "--size", "60", "--src", "192.0.2.1", "--dst", to];
        sandbox.pktsieve(&flags).succeeded();
    }
    let output = capture.wait_with_output().unwrap();
    let (packets, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!(packets, "8\tfilter=acl rule=1\n".repeat(2) + &"7\tfilter=acl rule=0\n".repeat(2), "{stderr}");
    assert!(!stderr.contains("pktsieve: "), "{stderr}");
    let link: serde_json::Value = serde_json::from_str(&ip("-j -s link show b0")).unwrap();
    assert_eq!(link[0]["stats64"]["tx"]["packets"], 0);
    assert!(!sandbox.path("it's here/hits.pcapng").exists());
}

#[test]
fn wireshark_s_questions_are_answered_and_other_scripts_are_left_alone() {
    let sandbox = Sandbox::new();
    let install = || sandbox.pktsieve(&["extcap", "--install", "--folder", "extcap"]);
    install().succeeded();
    install().succeeded();
    let ask =
        |question: &[&str]| printed(&Ran::of(Command::new(sandbox.path("extcap/pktsieve")).args(question)).succeeded());
    assert_has(&ask(&["--extcap-interfaces", "--extcap-version=4.2"]), &["interface {value=pktsieve}"]);
    assert_has(&ask(&["--extcap-interface", "pktsieve", "--extcap-config"]), &["{call=--chain}"]);
    assert_eq!(ask(&["--extcap-capture-filter", "udp port 53"]), "");
    assert_has(&ask(&["--extcap-capture-filter", "udp prot 53"]), &["capture filter"]);

    sandbox.write("extcap/pktsieve", "precious");
    install().failed(2, &["not pktsieve's script"]);
    assert_eq!(sandbox.read("extcap/pktsieve"), b"precious");
}
