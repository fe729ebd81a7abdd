//! What happens when a flow, or all flows together, would hold too much.

use crate::support::*;
use crate::wire::*;

fn config(flows: &str) -> String {
    format!("[flows]\nsize = 4096\n{flows}\n{}", stream_filter("literals", "patterns = ['EVIL']"))
}

const SMALL_BATCHES: [&str; 2] = ["batch_size = '8KiB'", "batch_size = '8KiB'\nwork_group = 64\ntransfer = 'copy'"];

/// Loses more segments than the cap has pages. Each is sent again once the segment `lead` after it has come.
fn repair_losses(script: &mut Script, a: Sender, lead: i64) {
    let segment = |nth: i64| a.data(700 * nth, [b'-'; 700]);
    for lost in (2..120).step_by(2) {
        script.passes([segment(lost + lead), segment(lost), a.peer(5).ack(0, 0, a.seq(700 * (lost + 2)))]);
    }
}

#[test]
fn one_flow_holds_only_so_much_out_of_order() {
    let (mut script, block) = (Script::default(), [b'-'; 1024]);
    let a = Sender { isn: u32::MAX, ..script.case("ahead of a gap") };
    script.passes([a.syn()]).passes((1..=16).map(|nth| a.data(1024 * nth, block))).stops([a.data(1024 * 17, block)]);
    script.passes([a.data(0, block), a.data(1024 * 17, block), a.data(1024 * 20, block)]);

    let a = script.case("repaired gaps do not add up, after bytes from before the first seen");
    script.passes([700, 0].map(|at| a.data(at, &block[..700])));
    repair_losses(&mut script, a, 1);
    let a = script.open("nor when each opens before the last is repaired");
    script.passes([0, 700, 2100].map(|at| a.data(at, &block[..700])));
    repair_losses(&mut script, a, 3);

    let flows = "memory = '1MiB'\nmemory_per_flow = '16KiB'";
    assert_eq!(statistic(&script.check(Backend::Native, &config(flows)).report, "literals", "past_cap"), 1);

    let (passed, report) = replay(&config(&format!("{flows}\npast_cap = 'forward'")), "", &script.packets);
    assert!(passed.iter().all(|&passed| passed) && statistic(&report, "literals", "past_cap") == 1);
}

#[test]
fn bulk_pushes_out_old_bytes_but_not_a_streams_end() {
    let mut script = Script::default();
    let bulk = script.open("beside an idle stream");
    let idle = script.open("only keep-alives for five time-outs");
    let answer = idle.peer(5).ack(0, 0, idle.seq(2));
    script.passes([idle.data(0, "EV"), answer.clone()]);
    for first in (0..1000).step_by(100) {
        script.wait(300).passes([idle.ack(1, 0, 6), answer.clone()]);
        script.passes((first..first + 100).map(|nth| bulk.data(1300 * nth, [b'-'; 1300])));
    }
    script.passes([idle.data(2, "I")]).stops([idle.data(3, "L")]);

    let waiting = script.open("a quiet stream");
    script.passes([waiting.data(0, "EV")]);
    let bulk = script.open("ten times the memory");
    script.passes((0..2000).map(|nth| bulk.data(1300 * nth, [b'-'; 1300])));
    script.stops([bulk.data(1300, "no longer comparable"), waiting.data(2, "IL")]);
    script.passes([bulk.peer(5).ack(0, 0, bulk.seq(1300 * 2000)), bulk.data(1300, [b'-'; 1300])]);
    for processor in SMALL_BATCHES {
        let (passed, report) = replay(&config("memory = '256KiB'"), processor, &script.packets);
        script.compare(&passed, processor);
        assert_eq!(statistic(&report, "literals", "past_cap"), 1);
    }
}

#[test]
fn streams_that_lose_their_bytes_fail_closed_or_go_on() {
    let mut script = Script::default();
    let senders: Vec<Sender> = (0..1500).map(|_| script.open("more streams than pages")).collect();
    // Half of them leave a gap first.
    let at = |a: &Sender| i64::from(a.from.port() % 2) * 5000;
    script.passes(senders.iter().map(|a| a.data(at(a), "EV"))).stops(senders.iter().map(|a| a.data(at(a) + 2, "IL")));
    for processor in SMALL_BATCHES {
        let (passed, report) = replay(&config("memory = '256KiB'"), processor, &script.packets);
        script.compare(&passed, processor);
        assert!(statistic(&report, "literals", "past_cap") > 1000);
    }
    let again = senders.iter().flat_map(|a| [a.data(at(a) + 4, "EV"), a.data(at(a) + 6, "IL")]);
    script.passes(again);
    let (passed, _) = replay(&config("memory = '256KiB'\npast_cap = 'forward'"), SMALL_BATCHES[0], &script.packets);
    assert!(passed[3000..4500].iter().filter(|&&passed| passed).count() > 1000);
    assert!(passed[4500..].chunks(2).all(|pair| !pair[1]), "a stream was not picked up again");
}

#[test]
fn a_long_pattern_is_found_one_byte_at_a_time() {
    let pattern: String = (0..1500).map(|number| format!("{number:05}-")).collect();
    let mut script = Script::default();
    let a = script.open("9,000 segments");
    script.passes((0..8999).map(|at| a.data(at as i64, &pattern[at..=at]))).stops([a.data(8999, "-")]);
    let senders = [(); 4].map(|()| script.open("backwards, so that their texts take many rounds"));
    let byte = |at: usize| senders.map(|a| a.data(at as i64, &pattern[at..=at]));
    script
        .passes(senders.map(|a| a.data(4000, &pattern[4000..])))
        .passes((1..4000).rev().flat_map(byte))
        .stops(byte(0));
    let config = SMALL.replace("4MiB", "32MiB") + &stream_filter("literals", &format!("patterns = ['{pattern}']"));
    script.check(Backend::Native, &config);
}

#[test]
fn wrong_settings_are_refused_with_their_line() {
    let sandbox = Sandbox::new();
    let too_long = stream_filter("literals", &format!("patterns = ['{}']", "x".repeat(70_000)));
    for (config, parts) in [
        ("[flows]\nsize = 0", ["c.toml:2: size", "out of range"]),
        ("[flows]\nmemory = '1KiB'", ["c.toml:2: memory", "64KiB"]),
        ("[flows]\ntimeout = 'soon'", ["c.toml:2: timeout", "not a duration"]),
        ("[flows]\npast_cap = 'pass'", ["c.toml:2: past_cap", "forward"]),
        (&too_long, ["c.toml:4: patterns", "65536"]),
    ] {
        sandbox.write("c.toml", config);
        sandbox.pktsieve(&["check", "-c", "c.toml"]).failed(2, &parts);
    }
}

#[test]
fn acknowledgements_count_though_the_filter_does_not_see_them() {
    let mut script = Script::default();
    let waiting = script.open("bytes that are not acknowledged");
    script.passes((0..3).map(|nth| waiting.data(1300 * nth, [b'-'; 1300])));
    let bulk = script.open("ten times the memory, all acknowledged");
    script.passes(
        (0..2000).flat_map(|nth| [bulk.data(1300 * nth, [b'-'; 1300]), bulk.peer(5).ack(0, 0, bulk.seq(1300 * nth))]),
    );
    script.passes([waiting.data(0, [b'-'; 1300])]);
    let (passed, _) =
        replay(&(config("memory = '256KiB'") + "when = 'dst port 80'"), SMALL_BATCHES[0], &script.packets);
    script.compare(&passed, "with `when`");
}
