//! File ports beside a live link: no disk holds up the wire, and every copy is accounted for.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use nix::sys::stat::Mode;
use tempfile::TempDir;

use crate::daemon::{Daemon, Summary, bridge_config};
use crate::disk::SmallDisk;
use crate::net::Net;
use crate::wire::assert_crosses;
use crate::{eventually, frames};

/// A bridge that copies every UDP packet to a file.
fn recorder(file: &Path, keys: &str) -> String {
    let copy = "[[filters]]\nuse = 'acl'\nname = 'udp'\nargs.rules = ['udp']\naction = 'copy:disk'\n";
    format!("{}{copy}[ports.disk]\nfile = {file:?}\n{keys}", bridge_config(1))
}

/// Each packet's interface name and comment, from a file that tshark reads to its end.
fn notes(file: &Path) -> Vec<String> {
    let fields = ["-T", "fields", "-e", "frame.interface_name", "-e", "frame.comment", "-r"];
    let output = Command::new("tshark").args(fields).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

/// Copies written, and lost to a slow and to a failing disk.
fn copies(summary: &Summary) -> [usize; 3] {
    [summary.get("copies"), summary.copies_lost_as("disk_slow"), summary.copies_lost_as("disk_failed")]
}

#[test]
fn a_restart_and_the_clock_both_rotate_the_file() {
    let Some(net) = Net::new() else { return };
    let (folder, (left, right)) = (TempDir::new().unwrap(), net.wires());
    let file = |name: &str| folder.path().join(name);
    let mut first = Daemon::start(&net, &recorder(&file("hits.pcapng"), ""));
    assert_crosses(&left, &right, &frames::numbered(2, 1));
    assert_crosses(&right, &left, &frames::numbered(1, 1));
    assert!(Daemon::refusal(&net, &recorder(&file("hits.pcapng"), ""), 1).contains("another pktsieve"));
    assert_eq!(copies(&first.stop()), [3, 0, 0]);

    let mut second = Daemon::start(&net, &recorder(&file("hits.pcapng"), "rotate_time = '1s'"));
    assert_crosses(&left, &right, &frames::numbered(1, 1));
    assert!(eventually(|| file("hits.part000002.pcapng").exists()));
    second.stop();
    let mut from_first = notes(&file("hits.part000001.pcapng"));
    from_first.sort();
    assert_eq!(from_first, ["a\tfilter=udp rule=0", "a\tfilter=udp rule=0", "b\tfilter=udp rule=0"]);
    assert_eq!([notes(&file("hits.part000002.pcapng")).len(), notes(&file("hits.pcapng")).len()], [1, 0]);
}

#[test]
fn a_failed_start_keeps_the_old_file_and_a_deleted_one_is_made_again() {
    let Some(net) = Net::new() else { return };
    let (folder, (left, right)) = (TempDir::new().unwrap(), net.wires());
    let (link, file) = (folder.path().join("link.pcapng"), folder.path().join("hits.pcapng"));
    fs::write(&file, [7; 500]).unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    Daemon::refusal(&net, &recorder(&link, "max_files = 1").replacen("threads = 1", "cpus = [1023]", 1), 2);
    let mut daemon = Daemon::start(&net, &recorder(&link, ""));
    assert_eq!(fs::read(folder.path().join("hits.part000001.pcapng")).unwrap(), [7; 500]);
    fs::remove_file(&file).unwrap();
    daemon.await_log("a new one begins", 1);
    assert_crosses(&left, &right, &frames::numbered(3, 1));
    daemon.stop();
    assert_eq!(notes(&link).len(), 3);
}

#[test]
fn a_disk_that_takes_nothing_costs_only_copies() {
    let Some(net) = Net::new() else { return };
    let (folder, (left, right)) = (TempDir::new().unwrap(), net.wires());
    let stuck = folder.path().join("stuck.pcapng");
    nix::unistd::mkfifo(&stuck, Mode::S_IRWXU).unwrap();
    let _never_read = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&stuck).unwrap();
    let mut daemon = Daemon::start(&net, &recorder(&stuck, ""));
    // More than the queue for the disk holds.
    let sent = vec![frames::sized(&[], 1500); 30_000];
    assert_crosses(&left, &right, &sent);
    assert_eq!(daemon.times_logged("packets for it are lost"), 1);
    let summary = daemon.stop();
    let [written, too_slow, _] = copies(&summary);
    assert!(summary.fates() == [sent.len(), 0, 0] && written < 100 && written + too_slow == sent.len(), "{summary:?}");
}

#[test]
fn a_full_disk_costs_only_copies_until_it_has_room_again() {
    let Some(net) = Net::new() else { return };
    let (disk, (left, right)) = (SmallDisk::new("1m"), net.wires());
    let (file, ballast) = (disk.path("hits.pcapng"), disk.path("ballast"));
    fs::write(&ballast, vec![0; 900 << 10]).unwrap();
    let mut daemon = Daemon::start(&net, &recorder(&file, ""));
    assert_crosses(&left, &right, &vec![frames::sized(&[], 1500); 500]);
    daemon.await_log("free some space", 1);
    fs::remove_file(&ballast).unwrap();
    assert_crosses(&right, &left, &frames::numbered(5, 1));
    let summary = daemon.stop();

    let ([written, _, failed], notes) = (copies(&summary), notes(&file));
    assert!(summary.fates() == [505, 0, 0] && failed > 0 && written + failed == 505, "{summary:?}");
    assert_eq!((notes.len(), notes.iter().filter(|note| note.starts_with('b')).count()), (written, 5));
    assert_eq!(daemon.times_logged("free some space"), 1);
}

#[test]
fn a_full_disk_does_not_prevent_a_start() {
    let Some(net) = Net::new() else { return };
    let (disk, (left, right)) = (SmallDisk::new("1m"), net.wires());
    let (file, old) = (disk.path("hits.pcapng"), vec![7; 500]);
    fs::write(&file, &old).unwrap();
    disk.fill();
    let mut daemon = Daemon::start(&net, &recorder(&file, ""));
    daemon.await_log("free some space", 1);
    fs::remove_file(disk.path("ballast")).unwrap();
    assert_crosses(&right, &left, &frames::numbered(5, 1));
    assert_eq!((copies(&daemon.stop()), notes(&file).len()), ([5, 0, 0], 5));
    assert_eq!(fs::read(disk.path("hits.part000001.pcapng")).unwrap(), old);
}
