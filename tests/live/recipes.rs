//! The configs and commands of docs/recipes, with curl and dig as clients.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use crate::ctl::CONTROL;
use crate::daemon::Daemon;
use crate::mode::Mode;
use crate::net::*;
use crate::support::*;

/// A page, with a temporary folder in place of the package's.
struct Recipe {
    text: String,
    folder: TempDir,
}

impl Recipe {
    fn new(page: &str, files: &[(&str, &str)]) -> Self {
        let (folder, path) =
            (TempDir::new().unwrap(), format!("{}/docs/recipes/{page}.md", env!("CARGO_MANIFEST_DIR")));
        for (name, text) in files {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), text).unwrap();
        }
        let ours = folder.path().to_str().unwrap();
        let changes =
            [("/etc/pktsieve", ours), ("/var/log/pktsieve", ours), ("eth1", "a"), ("eth2", "b"), ("sudo ", "")];
        Self {
            text: changes.iter().fold(fs::read_to_string(path).unwrap(), |text, (old, new)| text.replace(old, new)),
            folder,
        }
    }

    fn start(&self, net: &Net) -> Daemon {
        let config = self.text.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
        Daemon::start(net, &format!("{config}{CONTROL}state = {:?}", self.folder.path()))
    }

    /// Runs the first command that starts with this, and returns what it prints.
    fn run(&self, net: &Net, daemon: &Daemon, start: &str) -> String {
        let line = self.text.lines().find(|line| line.starts_with(start)).unwrap();
        let ctl = format!("{} ctl --socket {}", env!("CARGO_BIN_EXE_pktsieve"), daemon.path("control.sock").display());
        net.middle
            .enter(|| Ran::of(Command::new("sh").args(["-c", &line.replace("pktsieve ctl", &ctl)])).succeeded().text())
    }

    #[track_caller]
    fn await_line(&self, net: &Net, daemon: &Daemon, start: &str, parts: &[&str]) {
        await_ok(|| {
            let printed = self.run(net, daemon, start);
            printed.lines().any(|line| parts.iter().all(|part| line.contains(part))).then_some(()).ok_or(printed)
        });
    }
}

/// A web server and a name server at the right end, which knows every name.
fn serve(net: &Net) {
    let (web, names) =
        net.right.enter(|| (TcpListener::bind((RIGHT_V4, 80)).unwrap(), UdpSocket::bind((RIGHT_V4, 53)).unwrap()));
    thread::spawn(move || {
        for mut stream in web.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nserved");
        }
    });
    thread::spawn(move || {
        let mut room = [0; 512];
        while let Ok((len, client)) = crate::uninterrupted(|| names.recv_from(&mut room)) {
            room[2] |= 0x80;
            let _ = names.send_to(&room[..len], client);
        }
    });
}

fn curl(net: &Net, url: &str) -> Result<String, String> {
    net.left.try_run(&format!("curl -sS --noproxy * --max-time 60 --connect-to ::{RIGHT_V4}:80 {url}"))
}

#[test]
fn ads_and_malware_on_a_router() {
    let Some(net) = Net::new() else { return };
    net.add_silent_ipv4();
    net.route_ipv4();
    serve(&net);
    let recipe = Recipe::new(
        "names-on-a-router",
        &[("feeds/hosts", "# a feed\n0.0.0.0 ads.example\nnot a name\n0.0.0.0 example.org\n")],
    );
    let daemon = recipe.start(&net);
    for table in ["mangle -A PREROUTING", "mangle -A FORWARD", "raw"] {
        recipe.run(&net, &daemon, &format!("iptables -t {table}"));
    }
    net.middle.run("iptables -t nat -A POSTROUTING -o b -j SNAT --to-source 192.0.2.9");
    net.right.run(&format!("ip neighbour add 192.0.2.9 lladdr {LEFT_MAC} dev end"));
    for (name, status) in [
        ("x.ads.example", "NXDOMAIN"),
        ("+tcp x.ads.example", "NXDOMAIN"),
        ("good.example", "NOERROR"),
        ("shop.example.org", "NOERROR"),
    ] {
        if name.starts_with("+tcp") {
            let listener = net.right.enter(|| TcpListener::bind((RIGHT_V4, 53)).unwrap());
            thread::spawn(move || listener.incoming().collect::<Vec<_>>());
        }
        assert!(
            net.left.run(&format!("dig +time=30 @{RIGHT_V4} {name}")).contains(&format!("status: {status}")),
            "{name}"
        );
    }
    assert_eq!(curl(&net, "http://good.example/"), Ok("served".into()));
    for url in ["http://www.ads.example/", "https://cdn.ads.example/"] {
        assert!(curl(&net, url).unwrap_err().contains("reset"), "{url}");
    }
    recipe.await_line(&net, &daemon, "jq", &["192.0.2.1", "cdn.ads.example", "reject", "feeds/hosts:2"]);
    recipe.await_line(&net, &daemon, "pktsieve ctl why", &["nxdomain", "ads.example", "feeds/hosts:2"]);
}

#[test]
fn a_threat_feed_with_bans_on_a_bridge() {
    let Some(net) = Mode::Packet.net(1) else { return };
    serve(&net);
    let recipe = Recipe::new("bans-on-a-bridge", &[("feeds/drop", "198.51.100.0/24 ; SBL1\n")]);
    let daemon = recipe.start(&net);
    for address in ["198.51.100.7", "203.0.113.9", "203.0.113.10"] {
        net.left.run(&format!("ip address add {address} dev end"));
        net.right.run(&format!("ip route add {address} via {LEFT_V4}"));
    }
    let from = |source: &str, patience: &str| {
        curl(&net, &format!("--interface {source} --connect-timeout {patience} http://a.example/"))
    };
    assert_eq!(from("203.0.113.9", "60"), Ok("served".into()));
    recipe.run(&net, &daemon, "pktsieve ctl list add");
    assert!(from("198.51.100.7", "0.3").is_err() && from("203.0.113.9", "0.3").is_err());
    recipe.await_line(&net, &daemon, "jq", &["198.51.100.7", "198.51.100.0/24", "feeds/drop:1"]);

    recipe.await_line(&net, &daemon, "jq", &["bans", "203.0.113.9"]);
    // Nor does a forged scan shut out the server.
    daemon.ctl(&["list", "add", "bans", &RIGHT_V4.to_string()]);
    let (left, _right) = net.wires();
    let scan = (1..400).map(|port| tcp(socket("203.0.113.10:1000"), (RIGHT_V4, port).into(), 0, SYN, b""));
    left.send_all(&scan.collect::<Vec<_>>());
    recipe.await_line(&net, &daemon, "pktsieve ctl list changes", &["+203.0.113.10"]);
    assert!(from("203.0.113.10", "0.3").is_err());
    assert_eq!(from("192.0.2.1", "60"), Ok("served".into()));
}

#[test]
fn et_open_inline() {
    let Some(net) = Mode::Packet.net(1) else { return };
    serve(&net);
    let rule = |path: &str, class: &str, sid: u32| {
        format!(
            "alert http any any -> any any (msg:\"Ours {path}\"; http.uri; content:\"/{path}\"; classtype:{class}; sid:{sid};)\n"
        )
    };
    let recipe = Recipe::new(
        "et-open-inline",
        &[("rules/ours.rules", &(rule("beacon", "trojan-activity", 1) + &rule("odd", "misc-activity", 2)))],
    );
    Ran::of(Command::new("tar").args(["czf", "emerging.rules.tar.gz", "rules"]).current_dir(recipe.folder.path()))
        .succeeded();
    let daemon = recipe.start(&net);
    assert_eq!(curl(&net, "http://a.example/odd"), Ok("served".into()));
    assert!(curl(&net, "http://a.example/beacon").unwrap_err().contains("reset"));
    recipe.await_line(&net, &daemon, "jq", &["192.0.2.1", "Ours beacon"]);
    assert!(!recipe.run(&net, &daemon, "jq").contains("Ours odd"));
}

#[test]
fn bulk_flows_are_shed_ahead_of_a_sensor() {
    let Some(net) = Net::new() else { return };
    let recipe = Recipe::new("spare-a-sensor", &[]);
    let (daemon, (mirror, sensor)) = (recipe.start(&net), net.wires());
    let download = |port: u16| {
        let (client, server) = (socket("192.0.2.1:1000"), (RIGHT_V4, port).into());
        let data = (0..200).map(move |number| tcp(server, client, 1 + 1000 * number, ACK, &[0; 1000]));
        std::iter::once(tcp(client, server, 0, SYN, b"")).chain(data).chain([tcp(
            server,
            client,
            200_001,
            FIN | ACK,
            b"",
        )])
    };
    let [tls, plain] = [443, 80].map(|port| download(port).collect::<Vec<_>>());
    mirror.send_all(&[&tls[..], &plain].concat());
    sensor.expect(&[&tls[..64], &tls[201..], &plain].concat());
    recipe.await_line(&net, &daemon, "pktsieve ctl flows", &["192.0.2.2:443", "drop", "bulk"]);
}
