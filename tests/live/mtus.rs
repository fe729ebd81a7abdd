//! Small, large, unequal and changing MTUs.

use crate::bridging::assert_tcp_crosses;
use crate::daemon::Daemon;
use crate::frames::{self, DOT1Q};
use crate::net::{Net, RIGHT_V4};
use crate::wire::assert_crosses;

#[test]
fn full_frames_and_tcp_cross_at_any_mtu() {
    for mtu in [576, 1280, 1500, 9000] {
        let Some(net) = Net::new() else { continue };
        net.set_mtus([mtu; 4]);
        let mut daemon = Daemon::bridge(&net);
        let (left, right) = net.wires();
        assert_crosses(&left, &right, &[frames::sized(&[], mtu), frames::sized(&[(DOT1Q, 1)], mtu)]);
        net.add_ipv4();
        assert_tcp_crosses(&net, RIGHT_V4.into(), 1 << 20);
        assert_eq!(daemon.stop().fates()[1..], [0, 0], "MTU {mtu}");
    }
}

#[test]
fn a_frame_too_big_for_the_other_side_is_counted_and_explained_once() {
    let Some(net) = Net::new() else { return };
    net.set_mtus([9000, 9000, 1500, 1500]);
    let mut daemon = Daemon::bridge(&net);
    assert!(daemon.log().lines().any(|line| line.contains("9000") && line.contains("1500")), "no warning at start");
    let (left, right) = net.wires();
    for len in [1501, 4000, 9000] {
        left.send(&frames::sized(&[], len));
        assert_crosses(&left, &right, &[frames::sized(&[], 1500)]);
    }
    let summary = daemon.stop();
    assert_eq!((summary.fates(), summary.lost_as("too_big")), ([3, 0, 3], 3));
    assert_eq!(daemon.times_logged("b: frames larger than its MTU of 1500"), 1);
}

#[test]
fn an_mtu_change_takes_effect_at_once() {
    let Some(net) = Net::new() else { return };
    let mut daemon = Daemon::bridge(&net);
    let (left, right) = net.wires();
    assert_crosses(&left, &right, &[frames::sized(&[], 1500)]);

    net.set_mtus([9000; 4]);
    // Across the edge of what a ring slot holds, and up to the new MTU.
    let growing: Vec<_> = (1500..1700).chain([9000, 100]).map(|len| frames::sized(&[], len)).collect();
    assert_crosses(&left, &right, &growing);

    net.set_mtus([9000, 9000, 576, 9000]);
    left.send(&frames::sized(&[], 577));
    assert_crosses(&left, &right, &[frames::sized(&[], 576)]);

    let summary = daemon.stop();
    assert_eq!((summary.fates(), summary.lost_as("too_big")), ([growing.len() + 2, 0, 1], 1));
    assert_eq!(daemon.times_logged("b: the MTU changed from 1500 to 9000"), 1);
    assert_eq!(daemon.times_logged("b: the MTU changed from 9000 to 576"), 1);
}
