//! Where the search runs, and what stands around the filter.

use fastrand::Rng;

use super::scene::{CLIENT, Scene};
use super::{config, numbered, sid, wire};
use crate::support::*;

#[test]
fn the_device_finds_what_the_host_does() {
    let (mut scene, sandbox, rng) = (Scene::default(), Sandbox::new(), &mut Rng::with_seed(1));
    let text = |rng: &mut Rng, lens: std::ops::Range<usize>| -> String {
        (0..rng.usize(lens)).map(|_| rng.choice(['a', 'b', 'c', 'A', '1']).unwrap()).collect()
    };
    let patterns: Vec<(String, bool)> = (0..60).map(|_| (text(rng, 4..9), rng.bool())).collect();
    let mut expected = Vec::new();
    for number in 1..=60 {
        let (payload, mut talk) = (text(rng, 1..1400), scene.talk(["v4", "v6"][number % 2], 9));
        if number % 3 == 0 {
            let (first, second) = payload.split_at(rng.usize(..payload.len()));
            talk.open().say(CLIENT, first).say(CLIENT, second).close();
        } else {
            talk.datagram(CLIENT, &payload);
        }
        let is_found = |(pattern, nocase): &(String, bool)| {
            payload.contains(pattern) || (*nocase && payload.to_lowercase().contains(&pattern.to_lowercase()))
        };
        expected
            .extend((1..).zip(&patterns).filter(|(_, it)| is_found(it)).map(|(sid, _)| (20000 + number as u64, sid)));
    }
    assert!((300..3000).contains(&expected.len()));
    let rule = |(pattern, nocase): &(String, bool)| {
        format!("ip content:\"{pattern}\";{}", " nocase;".repeat((*nocase).into()))
    };
    sandbox.write("test.rules", numbered(patterns.iter().map(rule).collect::<Vec<_>>().iter().map(String::as_str)));
    let runs = [
        (Backend::Native, "search = 'host'"),
        (Backend::Native, "search = 'device'"),
        (Backend::Native, "search = 'device'\n[processor]\nwork_group = 32"),
        (Backend::Oclgrind, "search = 'device'\n[flows]\nsize = 4096\nmemory = '4MiB'"),
    ];
    for (backend, more) in runs {
        let alerts = scene.replay(&sandbox, backend, &config("test.rules", more)).alerts;
        let mut found: Vec<_> = alerts.iter().map(|alert| (alert["src_port"].as_u64().unwrap(), sid(alert))).collect();
        found.sort_unstable();
        found.dedup();
        assert_eq!(found, expected, "{backend:?} with {more}");
    }
}

#[test]
fn it_sees_what_earlier_filters_leave_and_later_ones_see_what_it_leaves() {
    let (mut scene, sandbox) = (Scene::default(), Sandbox::new());
    for text in ["early noted", "noted", "banned late", "noted late", "fine"] {
        scene.talk(text, 9).datagram(CLIENT, text);
    }
    sandbox.write(
        "test.rules",
        numbered([r#"udp content:"noted";"#, r#"drop udp any any -> any any (content:"banned";)"#]),
    );
    let literals =
        |name: &str| format!("[[filters]]\nname = '{name}'\nuse = 'literals'\nargs = {{ patterns = ['{name}'] }}\n");
    let outcome = scene.replay(
        &sandbox,
        Backend::Native,
        &[literals("early"), config("test.rules", ""), literals("late")].concat(),
    );
    assert_eq!(wire::forwarded(&sandbox, &scene.packets), [false, true, false, false, true]);
    assert_eq!([1, 2].map(|sid| scene.names(&outcome.alerts, sid)), ["noted noted late", "banned late"]);
    assert_eq!(["early", "signatures", "late"].map(|name| &outcome.report["filters"][name]["dropped"]), [1, 1, 1]);
}
