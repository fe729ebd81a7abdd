//! What the .deb holds. scripts/test-package.sh installs and runs it.

use std::process::Command;

use crate::in_repository;
use crate::support::*;

fn printed(command: &mut Command) -> String {
    String::from_utf8(Ran::of(command).succeeded().stdout).unwrap()
}

#[test]
fn every_command_has_a_page_and_is_completed() {
    let sandbox = Sandbox::new();
    sandbox.pktsieve(&["manual", "out"]).succeeded();
    let help = printed(&mut sandbox.command(&["--help"]));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listed.filter_map(|line| line.get(2..)?.split(' ').next()).collect();
    let complete = "source out/pktsieve.bash; COMP_WORDS=(pktsieve ''); COMP_CWORD=1; _pktsieve pktsieve '' pktsieve
        printf '%s\n' \"${COMPREPLY[@]}\"";
    let offered = printed(Command::new("bash").args(["-c", complete]).current_dir(sandbox.path("")));
    assert!(commands.contains(&"doctor") && !offered.contains("manual"), "{commands:?} {offered}");
    for command in commands.into_iter().filter(|command| !["", "help"].contains(command)) {
        assert!(sandbox.path(&format!("out/man1/pktsieve-{command}.1")).exists(), "{command}");
        assert!(offered.lines().any(|word| word == command), "{command}");
    }
    let fish = String::from_utf8(sandbox.read("out/pktsieve.fish")).unwrap();
    assert!(fish.contains("-l as-port") && !fish.contains("warm-cache"));
    assert!(!sandbox.path("out/man1/pktsieve-manual.1").exists());
    sandbox.pktsieve(&["manual", "out/pktsieve.fish"]).failed(1, &["cannot write in out/pktsieve.fish"]);
}

#[test]
fn the_shipped_config_filters_nothing_until_its_examples_are_uncommented() {
    let sandbox = Sandbox::new();
    let shipped = std::fs::read_to_string(in_repository("packaging/pktsieve.toml")).unwrap();
    assert!(shipped.lines().all(|line| line.is_empty() || line.starts_with('#')));
    let uncomment =
        |line: &str| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line).to_owned();
    sandbox.write("edited.toml", shipped.lines().map(uncomment).collect::<Vec<_>>().join("\n"));
    assert!(printed(&mut sandbox.command(&["check", "-c", "edited.toml"])).contains("ports: 5, filters: 2"));
}

#[test]
fn the_package_is_whole() {
    let sandbox = Sandbox::new();
    let mut build = Command::new(in_repository("scripts/build-deb.sh"));
    // Compressing a debug binary would take most of the time.
    build.env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let package = printed(build.arg(env!("CARGO_BIN_EXE_pktsieve")).arg(sandbox.path("")));
    printed(Command::new("dpkg-deb").args(["--raw-extract", package.trim()]).arg(sandbox.path("root")));
    let text = |path: &str| String::from_utf8(sandbox.read(&format!("root/{path}"))).unwrap();

    let control = text("DEBIAN/control");
    assert!(["libc6 (>=", "libopencl1", "opencl-icd", "libpcap0.8"].iter().all(|part| control.contains(part)));
    assert!(text("usr/share/pktsieve/pktsieve.toml").contains("pktsieve.service"));
    let header = text("usr/share/doc/pktsieve/filters/pktsieve.h");
    for part in header.lines().filter_map(|line| line.strip_prefix("#include ")) {
        assert!(!text(&format!("usr/include/{}", part.trim_matches('"'))).is_empty());
    }
    let instance = text("usr/lib/systemd/system/pktsieve@.service");
    for line in ["-c /etc/pktsieve/%i.toml\n", "RuntimeDirectory=pktsieve-%i\n", "StateDirectory=pktsieve/%i\n"] {
        assert!(instance.contains(line), "{line}");
    }
    assert_eq!(printed(Command::new("find").arg(sandbox.path("root")).args(["-xtype", "l"])), "", "broken links");
}

#[test]
fn the_feed_timer_replaces_a_list_only_by_a_whole_download() {
    let sandbox = Sandbox::new();
    let service = std::fs::read_to_string(in_repository("config/pktsieve-feed.service")).unwrap();
    let steps: Vec<_> = service.lines().filter_map(|line| line.strip_prefix("ExecStart=")).collect();
    // The last step is the reload.
    let download = |source: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &steps[..steps.len() - 1].join("\n")]).current_dir(sandbox.path("")).env("NAME", "drop");
        Ran::of(shell.env("URL", format!("file://{}", sandbox.path(source).display()))).status
    };
    sandbox.write("published", "192.0.2.1\n");
    assert_eq!(download("published"), 0);
    assert_ne!(download("gone"), 0);
    assert_eq!(sandbox.read("drop"), b"192.0.2.1\n");
}
