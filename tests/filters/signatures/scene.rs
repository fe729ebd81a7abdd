//! Named conversations in one capture, and tables of the rules that match them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process::Command;

use serde_json::Value;

use super::wire::{SECOND, Sender};
use super::{Outcome, alerts_in, config, numbered, sid};
use crate::support::*;

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
/// Suricata takes a time of 0 for none.
const START: u64 = 1_700_000_000 * SECOND;

#[derive(Default)]
pub struct Scene {
    pub packets: Vec<Packet>,
    /// Each with its client.
    names: Vec<(String, IpAddr)>,
    now: u64,
}

pub struct Talk<'a> {
    scene: &'a mut Scene,
    /// These two are by side.
    pub senders: [Sender; 2],
    pub sent: [i64; 2],
}

impl Scene {
    /// The first has the client 10.0.0.1:20001, the next 10.0.0.2:20002. A name that ends in `6` gets IPv6.
    pub fn talk(&mut self, name: &str, port: u16) -> Talk<'_> {
        let number = self.names.len() + 1;
        let [from, to] = match name.ends_with('6') {
            true => [format!("[2001:db8::1:{number}]:{}", 20000 + number), format!("[2001:db8::2]:{port}")],
            false => {
                [format!("10.0.{}.{}:{}", number / 256, number % 256, 20000 + number), format!("192.0.2.1:{port}")]
            }
        };
        let client = Sender { from: socket(&from), to: socket(&to), isn: 1000 };
        self.names.push((name.into(), client.from.ip()));
        Talk { scene: self, senders: [client, client.peer(5000)], sent: [0; 2] }
    }

    /// A whole connection, in which the client and the server take turns.
    pub fn exchange(&mut self, name: &str, port: u16, turns: &[impl AsRef<[u8]>]) {
        let mut talk = self.talk(name, port);
        talk.open();
        for (turn, bytes) in turns.iter().enumerate() {
            talk.say(turn % 2, bytes);
        }
        talk.close();
    }

    pub fn add(&mut self, frame: &[u8]) {
        self.now += 1000;
        self.packets.push(Packet::at(START + self.now, frame));
    }

    /// Replays it in this sandbox, through a config.
    #[track_caller]
    pub fn replay(&self, sandbox: &Sandbox, backend: Backend, config: &str) -> Outcome {
        Outcome::of(sandbox, backend, config, &sandbox.write("in.pcap", encode_pcap(1, &self.packets)))
    }

    /// `rules` are for [`numbered`], and `more` for [`config`].
    #[track_caller]
    pub fn run(&self, rules: &[&str], more: &str) -> Outcome {
        let sandbox = Sandbox::new();
        sandbox.write("test.rules", numbered(rules.iter().copied()));
        self.replay(&sandbox, Backend::Native, &config("test.rules", &format!("strict = true\n{more}")))
    }

    /// Those of the conversations in which a rule has alerted, in their order.
    pub fn names(&self, alerts: &[Value], wanted: u64) -> String {
        let ends = alerts.iter().filter(|alert| sid(alert) == wanted).flat_map(|it| [&it["src_ip"], &it["dest_ip"]]);
        let ends: BTreeSet<IpAddr> = ends.map(|end| end.as_str().unwrap().parse().unwrap()).collect();
        let names = self.names.iter().filter(|(_, client)| ends.contains(client));
        names.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
    }

    /// Each line of the table has a rule, ` ==> `, and the names of the conversations that it matches.
    #[track_caller]
    pub fn check(&self, table: &str) {
        let rows = table.lines().filter_map(|line| line.split_once(" ==>"));
        let (rules, expected): (Vec<&str>, Vec<&str>) = rows.map(|(rule, names)| (rule.trim(), names.trim())).unzip();
        assert_eq!(rules.len(), table.trim().lines().count());
        let runs = [("pktsieve", Some(self.run(&rules, "").alerts)), ("Suricata", self.ask_suricata(&rules))];
        let mut wrong = String::new();
        for (who, alerts) in runs.iter().filter_map(|(who, alerts)| Some((who, alerts.as_ref()?))) {
            for ((rule, expected), sid) in rules.iter().zip(&expected).zip(1..) {
                let found = self.names(alerts, sid);
                wrong.extend((found != *expected).then(|| format!("{who}: {rule} ==> {found:?}, not {expected:?}\n")));
            }
        }
        assert!(wrong.is_empty(), "\n{wrong}");
    }

    fn ask_suricata(&self, rules: &[&str]) -> Option<Vec<Value>> {
        let (line, sandbox) = (std::env::var("PKTSIEVE_TEST_SURICATA").ok()?, Sandbox::new());
        sandbox.write("test.rules", numbered(rules.iter().copied()));
        sandbox.write("in.pcap", encode_pcap(1, &self.packets));
        let options =
            "-S test.rules -r in.pcap -l . -k none --runmode single --init-errors-fatal --set packet-alert-max=255";
        Ran::of(Command::new("sh").args(["-c", &format!("{line} {options}")]).current_dir(sandbox.path("")))
            .succeeded();
        Some(alerts_in(&sandbox.read("eve.json")))
    }
}

impl Talk<'_> {
    pub fn frame(&mut self, frame: &[u8]) -> &mut Self {
        self.scene.add(frame);
        self
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.scene.now += seconds * SECOND;
        self
    }

    pub fn headers(&self, side: usize, protocol: u8) -> Headers {
        between(self.senders[side].from, self.senders[side].to, protocol)
    }

    /// A packet whose headers `change` has had its way with.
    pub fn packet(&mut self, side: usize, protocol: u8, bytes: &[u8], change: impl Fn(&mut Headers)) -> &mut Self {
        let mut headers = self.headers(side, protocol);
        change(&mut headers);
        self.frame(&headers.frame(bytes).unwrap())
    }

    pub fn datagram(&mut self, side: usize, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.packet(side, UDP, bytes.as_ref(), |_| {})
    }

    /// So far beyond what the side has sent, which it does not add to.
    pub fn segment(&mut self, side: usize, ahead: i64, tcp_flags: u8, bytes: impl AsRef<[u8]>) -> &mut Self {
        let tcp_seq = self.senders[side].seq(self.sent[side] + ahead);
        let tcp_ack = if tcp_flags & ACK == 0 { 0 } else { self.senders[1 - side].seq(self.sent[1 - side]) };
        self.frame(&Headers { tcp_seq, tcp_ack, tcp_flags, ..self.headers(side, TCP) }.frame(bytes.as_ref()).unwrap())
    }

    pub fn open(&mut self) -> &mut Self {
        self.segment(CLIENT, -1, SYN, "").segment(SERVER, -1, SYN | ACK, "").segment(CLIENT, 0, ACK, "")
    }

    /// Counts bytes as sent, whether the capture has them or not, and acknowledges them.
    pub fn advance(&mut self, side: usize, len: usize) -> &mut Self {
        self.sent[side] += len as i64;
        self.segment(1 - side, 0, ACK, "")
    }

    pub fn say(&mut self, side: usize, bytes: impl AsRef<[u8]>) -> &mut Self {
        bytes
            .as_ref()
            .chunks(1400)
            .fold(self, |talk, piece| talk.segment(side, 0, ACK, piece).advance(side, piece.len()))
    }

    pub fn close(&mut self) {
        for side in [CLIENT, SERVER] {
            self.segment(side, 0, FIN | ACK, "").advance(side, 1);
        }
    }
}
