//! More traffic than a ring, a queue or a link can take.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::daemon::Daemon;
use crate::net::Net;
use crate::wire::assert_crosses;
use crate::{PATIENCE, eventually, frames};

#[test]
fn a_full_ring_is_counted_and_a_stop_drains_it() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::bridge(&net);
    let (left, right) = net.wires();
    let sent = frames::numbered(10_000, 1);
    daemon.freeze();
    left.send_all(&sent);
    let summary = daemon.stop();
    let arrived = right.rest();
    assert!((1000..sent.len()).contains(&arrived.len()) && sent.starts_with(&arrived), "{summary:?}");
    let lost = sent.len() - arrived.len();
    assert_eq!((summary.fates(), summary.lost_as("ring_full")), ([arrived.len(), 0, lost], lost));
}

#[test]
fn a_frame_that_the_kernel_cut_short_is_never_forwarded() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::bridge(&net);
    // These frames outgrow the ring's slots, and together the queue that takes such frames.
    net.set_mtus([60_000; 4]);
    let (left, right) = net.wires();
    let large = frames::sized(&[], 60_000);
    daemon.freeze();
    (0..700).for_each(|_| left.send(&large));
    let summary = daemon.stop();
    let arrived = right.rest();
    assert!((1..700).contains(&arrived.len()) && arrived.iter().all(|frame| *frame == large), "{summary:?}");
    assert_eq!(summary.fates(), [arrived.len(), 0, 700 - arrived.len()]);
    assert!(summary.lost_as("truncated") > 0, "{summary:?}");
}

#[test]
fn a_full_transmit_queue_costs_only_the_frames_that_it_refuses() {
    let Some(net) = Net::new() else { return };
    // A queue of some 30 frames, which lets 20 out in a second.
    let limit = "tc qdisc add dev b root tbf rate 10kbit burst 1600 limit 2000";
    let Some(()) = net.middle.needs("the tbf queueing discipline", limit) else { return };
    let mut daemon = Daemon::bridge(&net);
    let (left, right) = net.wires();
    let sent = frames::numbered(3000, 1);
    left.send_all(&sent);
    daemon.await_log("lost as `send_queue_full`", 1);
    assert_crosses(&right, &left, &frames::numbered(100, 1));
    let summary = daemon.stop().port("a");

    let forwarded = summary.get("forwarded");
    assert_eq!(summary.lost_as("send_queue_full"), sent.len() - forwarded);
    assert!((1..1000).contains(&forwarded), "{summary:?}");
    let mut unseen = sent.iter();
    for _ in 0..forwarded {
        let frame = right.receive(PATIENCE).expect("a frame counted as forwarded arrives");
        assert!(unseen.any(|sent| *sent == frame), "a frame was reordered or repeated");
    }
    assert!(eventually(|| net.middle.run("tc -s qdisc show dev b").contains("backlog 0b 0p")));
    assert_eq!((right.rest().len(), daemon.times_logged("lost as `send_queue_full`")), (0, 1));
}

#[test]
fn a_flood_does_not_hold_off_a_stop() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::bridge(&net);
    let (left, right) = net.wires();
    let has_stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let flood = scope.spawn(|| {
            let (started, burst) = (Instant::now(), frames::numbered(100, 10));
            while !has_stopped.load(Ordering::Relaxed) && started.elapsed() < Duration::from_secs(20) {
                left.send_all(&burst);
            }
        });
        (0..5000).for_each(|_| assert!(right.receive(PATIENCE).is_some()));
        drop(right);
        let summary = daemon.stop();
        assert!(!flood.is_finished(), "it stopped only once the flood had");
        has_stopped.store(true, Ordering::Relaxed);
        assert!(summary.get("forwarded") >= 5000);
    });
}
