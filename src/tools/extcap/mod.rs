//! A chain as one of Wireshark's capture interfaces.

mod capture;
mod install;

pub use capture::{Choices, Show, capture, check_selection};
pub use install::{install, interface_name};

/// The fields of Wireshark's dialog.
pub fn settings(asks_for_config: bool) -> String {
    let arguments = [
        "{call=--show}{display=Show}{type=selector}{tooltip=Which packets Wireshark gets}",
        "{call=--listen}{display=Network interface}{type=string}{tooltip=If empty, those of the config's ports}",
        "{call=--read}{display=Capture file}{type=fileselect}{mustexist=true}{tooltip=Read this instead of listening}",
        "{call=--port}{display=As port}{type=string}{tooltip=The config's port that those packets come in by}",
        "{call=--chain}{display=Config}{type=fileselect}{mustexist=true}{required=true}{fileext=Configs (*.toml)}",
    ];
    let arguments = arguments[..arguments.len() - usize::from(!asks_for_config)].iter().enumerate();
    let arguments = arguments.map(|(number, rest)| format!("arg {{number={number}}}{rest}\n"));
    let values = ["forwarded", "dropped", "matched", "all"]
        .map(|word| format!("value {{arg=0}}{{value={word}}}{{display={word}}}{{default={}}}\n", word == "forwarded"));
    arguments.chain(values).collect()
}
