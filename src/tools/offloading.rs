//! Says what `offload` can leave to the kernel of a chain, and what prevents the rest.

use crate::batch::LINK_RAW_IP;
use crate::config::{Port, PortKind};
use crate::engine::Plan;
use crate::filter::{Lasting, Link};
use crate::port::live::Interface;
use crate::text::printable;

fn describe_filter(link: &Link) -> String {
    let flows = match link.lasting() {
        Lasting::Always => "treats all of a flow alike".to_owned(),
        Lasting::OnceMatched => "is done with a flow once that is past its cutoff".to_owned(),
        Lasting::OnceStuck => "is done with a flow once that has matched; any other that gets here stays".to_owned(),
        Lasting::ByHost if link.runs_signatures() => {
            "is done with a flow that a rule has dropped or passed, or that is encrypted and fits no rule on headers"
                .into()
        }
        Lasting::ByHost => "is done with a TLS connection after its hello; any other flow that gets here stays".into(),
        Lasting::Never(why) => return format!("keeps every flow that gets here, as {why}; put flow_cutoff before it"),
    };
    let is_partial = link.settings.on.is_some() || link.settings.if_mark.is_some();
    let unseen = (is_partial && link.follows_both_directions() && link.lasting() != Lasting::OnceStuck)
        .then(|| "Packets that it is not shown stay, as it follows both directions".to_owned());
    let matches = link.needs_matches().map(|why| format!("Packets that match stay, as {why}"));
    [Some(flows), matches, unseen].into_iter().flatten().collect::<Vec<_>>().join(". ")
}

fn carries_raw_ip(port: &Port) -> bool {
    matches!(&port.kind, PortKind::Interface { name, .. } if Interface::find(name).is_ok_and(|it| it.link_type == LINK_RAW_IP))
}

pub fn describe(Plan { config, chain, .. }: &Plan) -> String {
    if !chain.offloads {
        return "\noffload: nothing, as this is a dry run\n".to_owned();
    }
    let is_interface = |kind: &PortKind| matches!(kind, PortKind::Interface { .. });
    let has_interfaces = config.ports.iter().any(Port::receives_from_interface);
    let lists = if has_interfaces { chain.leading_lists().len() } else { 0 };
    let mut lines = vec![
        "\noffload: a TCP or UDP flow goes to the kernel once each filter that it gets to is done with it".to_owned(),
    ];
    for (index, link) in chain.links.iter().enumerate() {
        let text = if index < lists {
            "the kernel drops its addresses from the first packet on".into()
        } else {
            describe_filter(link)
        };
        lines.push(format!("  {}: {text}", printable(&link.name)));
    }
    lines.extend(chain.tunnels.then(|| "  UDP and address lists stay, as `tunnels` is on".to_owned()));
    for port in config.ports.iter().filter(|port| port.receives) {
        let note = match port.to.map(|to| &config.ports[usize::from(to)].kind) {
            _ if carries_raw_ip(port) => "all stays, as it is no Ethernet",
            None if !is_interface(&port.kind) => {
                "needs the firewall rules of docs/offload.md; what is dropped from its first packet on stays"
            }
            Some(to) if !is_interface(to) => "what it forwards stays, as its `to` is no interface",
            _ => continue,
        };
        lines.push(format!("  port {}: {note}", printable(&port.name)));
    }
    lines.join("\n") + "\n"
}
