//! Where each port's packets can go, and whether they can leave there.

use toml::Value;

use crate::batch::LINK_RAW_IP;
use crate::config::{Config, Decision, Port, PortKind, find_egress, one_or_many, with_members};
use crate::error::{Place, Result};
use crate::filter::{Chain, Link, Role, Scalar};
use crate::port::live::Interface;
use crate::text::quote;

/// A way from one port to another, by their indices.
#[derive(Clone)]
pub struct Route {
    pub from: usize,
    pub to: usize,
    /// The filter that steers or copies along it. Without one, it is the port's `to`.
    pub filter: Option<Place>,
}

/// Every route that the config names.
pub fn all(config: &Config, chain: &Chain) -> Vec<Route> {
    let ports_in = |set: u32| {
        let set = with_members(&config.ports, set);
        (0..config.ports.len()).filter(move |port| set >> port & 1 == 1)
    };
    let mut routes = Vec::new();
    for (from, port) in config.ports.iter().enumerate().filter(|(_, port)| port.receives) {
        routes.extend(ports_in(port.to.map_or(0, |to| 1 << to)).map(|to| Route { from, to, filter: None }));
        for link in chain.links.iter().filter(|link| link.settings.on.is_none_or(|on| on >> from & 1 == 1)) {
            let ports = ports_in(targets(config, link));
            routes.extend(ports.map(|to| Route { from, to, filter: Some(link.settings.place.clone()) }));
        }
    }
    routes
}

/// The ports in a filter's action and in its `port_set` arguments, a bit each.
fn targets(config: &Config, link: &Link) -> u32 {
    let action = &link.settings.action;
    let steered = if let Some(Decision::To(ports)) = action.decision { ports } else { 0 };
    let sets = link.definition.arguments().filter(|parameter| matches!(parameter.role, Role::Scalar(Scalar::Ports)));
    let values = sets.filter_map(|parameter| link.given(parameter).0);
    let names = values.flat_map(one_or_many);
    // A name that is no port's is refused when the arguments are bound.
    let ports = names.filter_map(Value::as_str).filter_map(|name| find_egress(&config.ports, name).ok());
    ports.fold(steered | action.copies, |set, port| set | 1 << port)
}

/// Whether a port's packets can go to an interface. `interfaces` is by port.
pub fn reaches_interface(routes: &[Route], port: usize, interfaces: &[Option<Interface>]) -> bool {
    routes.iter().any(|route| route.from == port && interfaces[route.to].is_some())
}

/// The link type of the packets that come in by a port, if any do.
pub fn link_type_in(port: &Port, interface: Option<&Interface>) -> Option<u16> {
    match port.kind {
        PortKind::Nfqueue { .. } => Some(LINK_RAW_IP),
        PortKind::Interface { .. } => interface.filter(|_| port.receives).map(|interface| interface.link_type),
        PortKind::File { .. } | PortKind::Group { .. } => None,
    }
}

/// Refuses a route between unlike link types, and warns of a bridge to a smaller MTU. `interfaces` is by port.
pub fn check(route: &Route, config: &Config, interfaces: &[Option<Interface>]) -> Result<()> {
    let (port, from) = (&config.ports[route.from], &interfaces[route.from]);
    let Some(to) = &interfaces[route.to] else { return Ok(()) };
    let Some(link_type) = link_type_in(port, from.as_ref()) else { return Ok(()) };
    if link_type != to.link_type {
        let carries = |link_type| if link_type == LINK_RAW_IP { "raw IP" } else { "Ethernet" };
        let (ours, theirs) = (quote(&port.name), quote(&config.ports[route.to].name));
        let remedy = match route.filter {
            Some(_) => "send to a file or a like interface, or keep the filter to other ports with `on`",
            None => "bridge like with like",
        };
        return Err(route.filter.as_ref().unwrap_or(&port.place).invalid(format!(
            "port {ours} carries {}, which cannot leave by port {theirs}, as that carries {}; {remedy}",
            carries(link_type),
            carries(to.link_type)
        )));
    }
    if let Some(from) = from.as_ref().filter(|from| route.filter.is_none() && from.mtu > to.mtu) {
        log::warn!(
            "{} has MTU {mtu} but {} only {}, so larger frames will be lost; run `ip link set {} mtu {mtu}`",
            quote(&from.name),
            quote(&to.name),
            to.mtu,
            to.name,
            mtu = from.mtu
        );
    }
    Ok(())
}

/// For the log.
pub fn describe_routes(config: &Config) -> String {
    let route = |port: &Port| match port.to {
        Some(to) => format!("{} -> {}", port.name, config.ports[usize::from(to)].name),
        None if matches!(port.kind, PortKind::Nfqueue { .. }) => format!("{} -> netfilter", port.name),
        None => format!("{} listens", port.name),
    };
    config.ports.iter().filter(|port| port.receives).map(route).collect::<Vec<_>>().join(", ")
}
