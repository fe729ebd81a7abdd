//! Many ports and several devices on a live link.

use std::collections::HashMap;

use crate::daemon::{Daemon, FILTER};
use crate::frames;
use crate::mode::{Flows, Mode};
use crate::net::Net;
use crate::wire::Wire;

const MEMBERS: usize = 30;

#[test]
fn a_group_of_thirty_interfaces_gets_each_flow_whole_and_in_order() {
    let Some(net) = Net::new() else { return };
    let mut config = "[ports.a]\ninterface = 'a'\nto = 'pool'\nthreads = 2\n".to_owned();
    for member in 0..MEMBERS {
        net.middle.run(&format!("ip link add name m{member} up type veth peer name t{member}"));
        net.middle.run(&format!("ip link set t{member} up"));
        config += &format!("[ports.m{member}]\ninterface = 'm{member}'\ndirection = 'out'\n");
    }
    net.middle.await_link(&format!("m{}", MEMBERS - 1));
    config +=
        &format!("[ports.pool]\nbalance = {:?}\n", (0..MEMBERS).map(|member| format!("m{member}")).collect::<Vec<_>>());
    let tools: Vec<Wire> = (0..MEMBERS).map(|member| Wire::open(&net.middle, &format!("t{member}"))).collect();
    let mut daemon = Daemon::start(&net, &config);
    let sent = frames::numbered(3000, 600);
    net.wires().0.send_all(&sent);
    let summary = daemon.stop();
    assert_eq!(summary.fates(), [sent.len(), 0, 0]);

    let source_port = |frame: &Vec<u8>| [frame[34], frame[35]];
    let mut members = HashMap::new();
    for (member, tool) in tools.iter().enumerate() {
        let mut arrived = tool.rest();
        assert!(!arrived.is_empty() && arrived.len() == summary.port(&format!("m{member}")).get("sent"));
        assert!(arrived.iter().all(|frame| *members.entry(source_port(frame)).or_insert(member) == member));
        let mut expected: Vec<_> =
            sent.iter().filter(|frame| members.get(&source_port(frame)) == Some(&member)).cloned().collect();
        [&mut arrived, &mut expected].into_iter().for_each(|frames| frames.sort_by_key(source_port));
        assert!(arrived == expected, "member {member} got a flow in part, or out of order");
    }
}

/// Whatever divides the traffic, 16 flows get 16 bursts, and their one source gets one.
#[test]
fn no_number_of_threads_or_devices_multiplies_a_limit() {
    for (per, devices, passed) in [("src", "0", 10), ("flow", "0", 160), ("flow", "[0, 1]", 160)] {
        let Some(net) = Mode::Packet.net(4) else { continue };
        let limit = format!("args = {{ rate = '0.001pps', burst = 10, per = '{per}', keys = 4096 }}");
        let chain = format!("{FILTER}[[filters]]\nuse = 'rate_limit'\n{limit}\n[processor]\ndevice = {devices}\n");
        let environment: &[_] = if devices == "0" { &[] } else { &[("POCL_DEVICES", "pthread pthread")] };
        let mut daemon = Daemon::start_with(&net, &(Mode::Packet.ports(4) + &chain), environment);
        let mut flows = Flows::new(&net);
        (0..2000).for_each(|_| drop(flows.send(b"good", 0)));
        assert_eq!(daemon.stop().fates(), [passed, 2000 - passed, 0], "per {per} on {devices}");
        assert_eq!(flows.rest().len(), passed);
    }
}
