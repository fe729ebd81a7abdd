//! Long flows with their acknowledgements, whose bytes are copied only as far as they still matter.

use fastrand::Rng;

use crate::support::*;
use crate::wire::*;

const WORD: &[u8] = b"A PATTERN THAT IS LONGER THAN ITS KEY CAN REACH, AND THAN SOME SEGMENTS";

/// Its frames, each with whether it passes.
fn download(rng: &mut Rng, a: Sender) -> Vec<(Vec<u8>, bool)> {
    let mut text: Vec<u8> = (0..400_000).map(|_| rng.lowercase() as u8).collect();
    let word_at = rng.usize(350_000..390_000);
    text[word_at..][..WORD.len()].copy_from_slice(WORD);
    let (mut frames, mut sent, mut acked, lag) = (vec![(a.syn(), true)], 0, 0, rng.usize(..60_000));
    while sent < text.len() {
        let longest = if sent.abs_diff(word_at) < 1500 { 40 } else { 1400 };
        let end = text.len().min(sent + rng.usize(1..=longest));
        let passes = end < word_at + WORD.len();
        frames.push((a.data(sent as i64, &text[sent..end]), passes));
        sent = end;
        let again = rng.usize(acked..sent);
        match rng.u8(..40) {
            0 => frames.push((a.data(again as i64, &text[again..sent.min(again + 900)]), passes)),
            1 => frames.push((a.data(again as i64, "#"), false)),
            // Neither a keep-alive probe nor a late copy can change what the receiver has.
            2 if acked > 0 => frames.push((a.data(acked as i64 - 1, "?"), passes)),
            3 if acked > 9000 => frames.push((a.data(acked as i64 - 9000, "long ago"), passes)),
            4..20 => {
                acked = acked.max(sent.saturating_sub(lag + 1));
                frames.push((a.peer(5).ack(0, 0, a.seq(acked as i64)), passes));
            }
            _ => {}
        }
    }
    frames
}

#[test]
fn verdicts_do_not_depend_on_where_batches_end() {
    let rng = &mut Rng::with_seed(5);
    let flows: Vec<_> = (0..12).map(|number| download(rng, Sender::numbered(number, u32::MAX - 200_000))).collect();
    let stopped: Vec<_> =
        flows.iter().flatten().filter(|(_, passes)| !passes).map(|(frame, _)| frame.clone()).collect();
    let stopped_count = stopped.len();
    let stopped: std::collections::HashSet<_> = stopped.into_iter().collect();
    let packets = interleave(rng, flows.into_iter().map(|flow| flow.into_iter().map(|(frame, _)| frame)).collect());
    let patterns = format!("patterns = [{:?}]", str::from_utf8(WORD).unwrap());
    let config = "[flows]\nsize = 4096\nmemory = '32MiB'\n".to_owned() + &stream_filter("literals", &patterns);
    for processor in
        ["batch_size = '4KiB'", "batch_size = '8MiB'", "batch_size = '300KiB'\nwork_group = 64\ntransfer = 'copy'"]
    {
        let (passed, report) = replay(&config, processor, &packets);
        let dropped: Vec<_> = packets.iter().zip(passed).filter(|(_, passed)| !passed).collect();
        assert!(dropped.iter().all(|(packet, _)| stopped.contains(&packet.bytes)), "{processor}");
        assert_eq!((dropped.len(), statistic(&report, "literals", "past_cap")), (stopped_count, 0), "{processor}");
    }
}

#[test]
fn streams_are_of_the_bytes_that_earlier_filters_leave() {
    let mut script = Script::default();
    let a = script.open("capitals only once rewritten");
    script.passes([a.data(2, "il"), a.data(0, "e")]).stops([a.data(1, "v")]);
    let sandbox = Sandbox::new();
    let capitals = "#include \"pktsieve.h\"\nWRITES_PACKET FILTER capitals(const packet *pkt) {
        for (uint at = 0; at < pkt->payload_len; at++) writable_data(pkt)[pkt->payload - pkt->data + at] &= ~0x20;
        return NEXT; }";
    let first = format!("{SMALL}[[filters]]\nuse = {:?}\n", sandbox.write("capitals.cl", capitals));
    script.check(Backend::Oclgrind, &(first + &stream_filter("literals", "patterns = ['EVIL']")));
}
