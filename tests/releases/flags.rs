//! Commands, their flags, and the words that those take.

use regex::Regex;

use crate::release::{Facts, Release};

fn add_command(release: &Release, command: &str, facts: &mut Facts) {
    let words: Vec<&str> = command.split(' ').skip(1).chain(["-h"]).collect();
    let help = release.sandbox.pktsieve(&words).succeeded().text();
    facts.insert(command.to_owned());

    // A flag's entry goes on in lines that are indented further.
    let entry = Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <\S+>)?(.*(?:\n {7,}.*)*)").unwrap();
    let choices = Regex::new(r"\[possible\s+values:([^\]]*)").unwrap();
    for found in entry.captures_iter(&help) {
        let value = found.get(3).map_or("", |_| " VALUE");
        let names = [found.get(1), found.get(2)].into_iter().flatten();
        facts.extend(names.map(|name| format!("{command} {}{value}", name.as_str())));
        for list in choices.captures_iter(&found[4]) {
            facts.extend(list[1].split(',').map(|word| format!("{command} {} {}", &found[2], word.trim())));
        }
    }
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.get(2..)?.split(' ').next()).filter(|name| !["", "help"].contains(name)) {
        add_command(release, &format!("{command} {name}"), facts);
    }
}

#[test]
fn every_command_and_flag_is_kept() {
    for release in Release::all() {
        let mut facts = Facts::new();
        add_command(&release, "pktsieve", &mut facts);
        release.assert_kept("flags", &facts);
    }
}

#[test]
fn every_bundled_filter_argument_and_workload_is_kept() {
    for release in Release::all() {
        let mut facts = Facts::new();
        for filter in release.run("filters --json").json()["filters"].as_array().unwrap() {
            let name = filter["name"].as_str().unwrap();
            // A filter's state is its own business. What it reports is among the verdicts.
            let arguments = filter["arguments"].as_array().unwrap().iter().filter(|ours| ours["takes"] != "state");
            for argument in arguments {
                let key = format!("filter {name}.{}", argument["name"].as_str().unwrap());
                facts.extend((argument["required"] == false).then(|| format!("{key} = {}", argument["default"])));
                facts.insert(key);
            }
        }
        let workloads = release.run("bench --list --json").json();
        let names = workloads["workloads"].as_array().unwrap().iter().map(|ours| ours["name"].as_str().unwrap());
        facts.extend(names.map(|name| format!("workload {name}")));
        release.assert_kept("names", &facts);
    }
}
