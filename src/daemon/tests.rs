//! The daemon's rules, on a fake device and with made-up times.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::clients::{Answer, MOST_CLIENTS, Server};
use super::control_socket::ControlSocket;
use super::events::Broadcast;
use super::link::Link;
use super::loader::{ConfigFile, Loader};
use super::recovery::{Recovery, Step};
use super::status::Status;
use super::traffic::Switchboard;
use super::work_queue::WorkQueue;
use crate::engine::ports::{LivePorts, OpenPorts};
use crate::engine::tests::fake::{Fake, PATIENCE};
use crate::engine::{Engine, Health, Ports, Purpose};
use crate::error::Error;
use crate::filter::ListChange;
use crate::process::MainLoop;

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

#[test]
fn rebuilds_grow_further_apart_only_while_they_are_in_vain() {
    let mut now = Instant::now();
    let mut recovery = Recovery::new(SECOND, now);
    assert_eq!(recovery.step(now, Health::Down, None), Some(Step::Rebuild));
    assert_eq!(recovery.step(now, Health::Down, None), None, "one at a time");
    for pause in [50, 100, 200, 400, 800, 1600, 3200, 5000, 5000] {
        recovery.end_rebuild(now, true);
        assert_eq!([now, now + (pause - 1) * MS].map(|at| recovery.step(at, Health::Down, None)), [None, None]);
        now += pause * MS;
        assert_eq!(recovery.step(now, Health::Down, None), Some(Step::Rebuild));
    }
    recovery.end_rebuild(now, false);
    assert_eq!(recovery.step(now, Health::Down, None), Some(Step::Rebuild));
    recovery.end_rebuild(now, false);
    let steps = [0, 599, 600, 9999].map(|seconds| recovery.step(now + seconds * SECOND, Health::Judging, None));
    assert_eq!(steps, [Some(Step::Trace(true)), None, Some(Step::Trace(false)), None]);
}

#[test]
fn only_a_batch_that_stays_while_the_daemon_runs_ends_it() {
    let exits_at = |step: Duration, progress: fn(u32) -> Option<u64>| {
        let now = Instant::now();
        let mut recovery = Recovery::new(SECOND, now);
        (0..200).find(|&turn| recovery.step(now + turn * step, Health::Judging, progress(turn)) == Some(Step::Exit))
    };
    assert_eq!([exits_at(SECOND, |_| Some(7)), exits_at(3600 * SECOND, |_| Some(7))], [Some(61); 2]);
    assert_eq!([exits_at(SECOND, |_| None), exits_at(SECOND, |turn| Some((turn / 50).into()))], [None; 2]);
}

const CONFIG: &str = "ports.q.nfqueue = 0\n[[filters]]\nuse = 'literals'\nargs.patterns = 'list.txt'\n";

fn loader(folder: &TempDir, fake: &Fake) -> Loader {
    let (file, fake) = (ConfigFile { path: folder.path().join("config.toml"), devices: Vec::new() }, fake.clone());
    fs::write(&file.path, CONFIG).and_then(|()| fs::write(folder.path().join("list.txt"), "evil\n")).unwrap();
    let (plan, mut engine) = (file.read(&[]).unwrap(), Engine::with_opener(Box::new(move |_, _| fake.open(1))));
    let (ports, mut open) = (LivePorts::check(&file.path, &plan, None).unwrap(), OpenPorts::default());
    ports.pretend_to_open(&mut open);
    let pipeline = engine.start(plan, Purpose::Live, Ports::default()).unwrap();
    let status = Arc::new(Status::new(pipeline, || (), Instant::now()).unwrap());
    let events = Broadcast::new(MainLoop::new(true).unwrap().waker);
    let (switchboard, _) = Switchboard::new(Arc::clone(&status), events).unwrap();
    let (tenures, listeners, program, stop, stored, upkeep) = Default::default();
    Loader {
        status,
        engine,
        file,
        link: Link { ports, open, tenures, relays: None, switchboard },
        listeners,
        program,
        stop,
        stored,
        upkeep,
    }
}

#[test]
fn a_refused_reload_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let mut loader = loader(&folder, &Fake::default());
    let running = loader.status.pipeline.plan();
    for (config, why) in [
        (format!("processor.wait = 'sleep'\n{CONFIG}"), "wait needs a restart"),
        (CONFIG.replace("list", "lost"), "lost.txt"),
    ] {
        fs::write(&loader.file.path, config).unwrap();
        assert!(loader.reload().unwrap_err().to_string().contains(why));
        assert!(Arc::ptr_eq(&running, &loader.status.pipeline.plan()));
    }
    fs::write(&loader.file.path, CONFIG).unwrap();
    assert!(loader.reload().unwrap().contains("1 kept their state"));
    let daemon = loader.status.summary(0).daemon.unwrap();
    assert_eq!((daemon.reloads, daemon.failed_reloads, daemon.last_reload_failed), (1, 2, false));
}

#[test]
fn a_rebuild_reads_no_file_and_keeps_the_changes_to_lists() {
    let (folder, fake) = (TempDir::new().unwrap(), Fake::default());
    let mut loader = loader(&folder, &fake);
    loader.edit("patterns", ListChange::Add, vec!["worse".into()], None).unwrap();
    drop(folder);
    let status = Arc::clone(&loader.status);
    let state = || status.summary(0).daemon.map(|daemon| (daemon.state, daemon.problem)).unwrap();
    assert!(loader.rebuild() && fake.with(|state| state.times_opened) == 1, "a sound device is left alone");

    status.pipeline.watchdog().unwrap().report_fault(&Error::failed("lost"), None, Instant::now());
    fake.with(|state| state.is_broken = true);
    assert_eq!((loader.rebuild(), state()), (false, ("rebuilding".into(), Some("the fake is broken".into()))));
    assert!(loader.edit("patterns", ListChange::Add, vec!["worst".into()], None).is_err());
    fake.with(|state| state.is_broken = false);
    assert_eq!((loader.rebuild(), state()), (true, ("judging".into(), None)));
    assert_eq!((&*loader.edits("patterns").unwrap()[0].entry, fake.with(|state| state.times_opened)), ("worse", 3));
}

#[test]
fn a_slow_client_holds_up_nobody_and_is_dropped_in_time() {
    let (folder, main_loop, now) = (TempDir::new().unwrap(), MainLoop::new(true).unwrap(), Instant::now());
    let path = folder.path().join("socket");
    let mut server = Server::new(ControlSocket::open(&path).unwrap(), &main_loop).unwrap();
    let (later, result) = crossbeam_channel::bounded(1);
    let mut serve = |at| {
        server.serve(&main_loop, at, |line| match line {
            b"slow\n" => Answer::Later(result.clone()),
            b"long\n" => Answer::Now(vec![b'.'; 16 << 20]),
            _ => Answer::Now(line.to_vec()),
        });
    };
    let connect = |request: &str| {
        let mut client = UnixStream::connect(&path).unwrap();
        client.set_read_timeout(Some(PATIENCE)).and_then(|()| client.write_all(request.as_bytes())).unwrap();
        client
    };
    let answer = |mut client: &UnixStream| {
        let mut text = String::new();
        client.read_to_string(&mut text).map(|_| text).unwrap()
    };
    let [mut halting, slow, deaf, quick] = ["ha", "slow\n", "long\n", "quick\n"].map(connect);
    serve(now);
    assert_eq!(answer(&quick), "quick\n");
    halting.write_all(b"lf\n").unwrap();
    serve(now + 9 * SECOND);
    assert_eq!(answer(&halting), "half\n");

    let silent: Vec<UnixStream> = (1..MOST_CLIENTS).map(|_| connect("")).collect();
    serve(now + 9 * SECOND);
    assert!(answer(&silent[MOST_CLIENTS - 2]).contains("64 clients"));
    serve(now + 19 * SECOND);
    assert!(answer(&silent[0]).is_empty() && answer(&deaf).len() < 16 << 20);
    later.send(b"done".to_vec()).unwrap();
    serve(now + 600 * SECOND);
    assert_eq!(answer(&slow), "done");
}

#[test]
fn a_work_queue_outlives_a_panic_and_is_joined_at_the_stop() {
    let (mut main_loop, subject) = (MainLoop::new(true).unwrap(), Arc::new(()));
    let queue = WorkQueue::start(&main_loop, "test", Arc::clone(&subject)).unwrap();
    assert!(queue.add::<()>(|_| panic!("a bug")).recv().is_err());
    assert_eq!(queue.add(|_| 7).recv(), Ok(7));
    queue.finish(&mut main_loop, Instant::now() + PATIENCE);
    assert_eq!(Arc::strong_count(&subject), 1);
}
