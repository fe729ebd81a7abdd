//! Neither a reader, a writer nor a disk can hold up the daemon.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::process::Command;

use nix::fcntl::{FcntlArg, fcntl};

use crate::ctl::CONTROL;
use crate::daemon::{Daemon, bridge_config};
use crate::disk::SmallDisk;
use crate::memory_limit::MemoryLimit;
use crate::mode::{Flows, Mode};
use crate::net::Net;
use crate::wire::assert_crosses;
use crate::{eventually, frames};

#[test]
fn a_log_that_nobody_reads_stops_neither_packets_nor_changes() {
    let Some(net) = Net::new() else { return };
    let (reader, mut writer) = io::pipe().unwrap();
    let room = fcntl(writer.as_fd(), FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; room as usize]).unwrap();
    let config = bridge_config(1) + CONTROL;
    let mut daemon = net.middle.enter(|| Daemon::spawn_changed(&config, |command| _ = command.stderr(writer)));
    assert!(eventually(|| daemon.ctl_command(&["stats"]).output().unwrap().status.success()));
    net.middle.run("ip link set dev a down");
    daemon.ctl(&["list", "add", "literals", "wicked"]);
    net.middle.run("ip link set dev a up");
    net.left.await_link("end");
    net.middle.await_link("a");
    let (left, right) = net.wires();
    assert_crosses(&left, &right, &frames::numbered(20, 1));
    assert!(BufReader::new(&reader).lines().any(|line| line.unwrap().contains("ready")));
    assert_eq!(daemon.stop().get("forwarded"), 20);
}

#[test]
fn a_pipe_in_a_lists_place_is_refused() {
    let Some(net) = Net::new() else { return };
    let (config, with_file) = (bridge_config(1) + CONTROL, |config: &str| config.replace("[\"evil\"]", "'list'"));
    let daemon = Daemon::start(&net, &config);
    nix::unistd::mkfifo(&daemon.path("list"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    daemon.write("config.toml", with_file(&config));
    daemon.ctl_fails(&["reload"], 2, "it is a pipe");
    daemon.write("list", "evil");
    daemon.ctl(&["reload"]);
}

#[test]
fn check_fills_the_kernel_cache_and_a_full_one_only_refuses_a_reload() {
    let Some(net) = Net::new() else { return };
    let (disk, (left, right)) = (SmallDisk::new("64m"), net.wires());
    let (config, cache) = (format!("[processor]\ndevice = 'cpu'\n{}{CONTROL}", bridge_config(1)), disk.path("cache"));
    let kernels = || Command::new("find").arg(&cache).args(["-name", "*.so"]).output().unwrap().stdout;
    fs::write(disk.path("config.toml"), &config).unwrap();
    let mut check = Command::new(env!("CARGO_BIN_EXE_pktsieve"));
    check.args(["check", "-c"]).arg(disk.path("config.toml")).env("POCL_CACHE_DIR", &cache);
    assert!(check.output().unwrap().status.success());
    let checked = kernels();
    let mut daemon = Daemon::start_with(&net, &config, &[("POCL_CACHE_DIR", cache.to_str().unwrap())]);
    assert!(!checked.is_empty() && kernels() == checked);

    daemon.write("config.toml", config.replace(CONTROL, "[[filters]]\nuse = 'dedup'\n") + CONTROL);
    let ballast = disk.fill();
    for freed in [0, 200 << 10, 200 << 10] {
        ballast.set_len(ballast.metadata().unwrap().len() - freed).unwrap();
        daemon.ctl_fails(&["reload"], 1, "its cache");
    }
    assert_crosses(&left, &right, &frames::numbered(20, 1));
    assert_eq!(daemon.stop().get("forwarded"), 20);

    ballast.set_len(0).unwrap();
    let (_ballast, elsewhere) = (disk.fill(), tempfile::tempdir().unwrap());
    let environment = [("POCL_CACHE_DIR", cache.to_str().unwrap()), ("TMPDIR", elsewhere.path().to_str().unwrap())];
    let daemon = Daemon::start_with(&net, &config, &environment);
    assert_crosses(&left, &right, &frames::numbered(20, 1));
    assert!(daemon.log().contains("is full, so kernels are compiled into"));
}

#[test]
fn a_start_falls_back_on_a_lists_last_good_copy() {
    let Some(net) = Mode::Packet.net(1) else { return };
    let (folder, mut flows) = (tempfile::tempdir().unwrap(), Flows::new(&net));
    let (list, state) = (folder.path().join("list"), folder.path().join("state"));
    let config = format!(
        "{}{CONTROL}state = {state:?}\n[[filters]]\nuse = 'regex'\nargs.patterns = {list:?}\n",
        Mode::Packet.ports(1)
    );
    fs::write(&list, "vile\n(").unwrap();
    Daemon::refusal(&net, &config, 2);
    fs::write(&list, "vile\n").unwrap();
    let mut daemon = Daemon::start(&net, &config);
    fs::write(&list, "evil\n").unwrap();
    daemon.ctl(&["reload"]);
    fs::write(&list, "good\n(").unwrap();
    // The second start finds no file at all.
    for _ in 0..2 {
        daemon.stop();
        daemon = Daemon::start(&net, &config);
        flows.expect_judged_during(|| daemon.ctl_fails(&["reload"], 2, "list"));
        assert!(daemon.log().contains("starts with the list's last good copy"));
        let _ = fs::remove_file(&list);
    }
}

#[test]
fn a_reload_beyond_the_memory_limit_is_refused() {
    let Some((net, limit)) = Mode::Packet.net(1).zip(MemoryLimit::new()) else { return };
    let config = format!("{}{CONTROL}[[filters]]\nuse = 'literals'\nargs.patterns = ['evil']\n", Mode::Packet.ports(1));
    let (mut daemon, mut flows) = (Daemon::start(&net, &config), Flows::new(&net));
    daemon.write("config.toml", config.replace("['evil']", "'list'"));
    daemon.write("list", (0..900_000).map(|number| format!("{number:016}\n")).collect::<String>());
    limit.impose(daemon.id, 48 << 20);
    flows.expect_judged_during(|| daemon.ctl_fails(&["reload"], 1, "does not fit in the memory that is left"));
    daemon.write("list", "evil\nvile");
    flows.expect_judged_during(|| drop(daemon.ctl(&["reload"])));
    assert_eq!(daemon.stop().get("device_failures"), 0);
}
