//! Feeds that go bad under a running daemon, and between two.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::ctl::CONTROL;
use crate::daemon::Daemon;
use crate::mode::{Flows, Mode};

fn patterns(count: usize) -> String {
    (0..count).map(|number| format!("pattern {number}\n")).collect()
}

/// The list's entries, and whether each file is held back.
fn standing(daemon: &Daemon) -> Value {
    let list = &daemon.stats()["lists"][0];
    json!([
        list["entries"],
        list["files"].as_array().unwrap().iter().map(|it| it["held_back"].clone()).collect::<Value>()
    ])
}

#[test]
fn a_bad_feed_is_held_back_while_the_others_go_on() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let (folder, mut flows) = (tempfile::tempdir().unwrap(), Flows::new(&net));
    let [feeds, state, first, second] = ["feeds", "state", "feeds/a", "feeds/b"].map(|name| folder.path().join(name));
    let config = format!(
        "{}{CONTROL}state = {state:?}\n[[filters]]\nuse = 'literals'\nargs.patterns = {{ files = {feeds:?} }}\n",
        Mode::Packet.ports(1)
    );
    let good = patterns(199) + "evil\n";
    fs::create_dir(&feeds).unwrap();
    fs::write(&first, &good).unwrap();
    let yesterday = SystemTime::now() - Duration::from_secs(86_400);
    fs::File::open(&first).unwrap().set_modified(yesterday).unwrap();
    fs::write(&second, patterns(1)).unwrap();
    let mut daemon = Daemon::start(&net, &config);
    let age = |daemon: &Daemon| daemon.stats()["lists"][0]["files"][0]["age_seconds"].as_u64().unwrap();

    for (text, others) in ["", "<html>\n", "\0\0\0", &patterns(99), r"\quota", "PK\x03\x04"].into_iter().zip(2..) {
        fs::write(&first, text).unwrap();
        fs::write(&second, patterns(others)).unwrap();
        flows.expect_judged_during(|| {
            let output = daemon.ctl_command(&["reload"]).output().unwrap();
            let [said, warned] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
            assert!(said.ends_with(&format!("\nliterals.patterns: entries {} (+1)\n", 200 + others)), "{said}");
            assert!(warned.contains("feeds/a is held back"), "{warned}");
        });
        assert_eq!(standing(&daemon), json!([200 + others, [true, false]]));
    }

    // A start compares with the copies, and has them even if the folder is gone.
    for held_back in [[true, false], [true, true]] {
        daemon.stop();
        daemon = Daemon::start(&net, &config);
        flows.expect_judged_during(|| assert_eq!(standing(&daemon), json!([207, held_back])));
        assert!(age(&daemon) >= 86_400);
        let _ = fs::remove_dir_all(&feeds);
    }

    // The same text, written anew, keeps the table.
    fs::create_dir(&feeds).unwrap();
    fs::write(&first, &good).unwrap();
    fs::write(&second, patterns(7)).unwrap();
    assert_eq!(daemon.ctl(&["reload"]), "reloaded (filters: 1, of which 1 kept their state)\n");
    assert_eq!((standing(&daemon), age(&daemon) < 86_400), (json!([207, [false, false]]), true));

    daemon.ctl(&["list", "remove", "literals", "evil"]);
    daemon.ctl(&["list", "add", "literals", "evil"]);
    flows.expect_judged_during(|| ());
    let hit = &daemon.stats()["filters"]["literals"]["rules"][0];
    assert_eq!((&hit["file"], &hit["line"]), (&json!("ctl list add"), &json!(1)));
}
