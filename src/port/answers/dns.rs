//! The DNS messages of `nxdomain` and `sinkhole`.

use crate::batch::Answer;

const HEADER_LEN: usize = 12;
const IS_RESPONSE: u8 = 0x80;
const OPCODE: u8 = 0x78;
const WANTS_RECURSION: u8 = 0x01;
const OFFERS_RECURSION: u8 = 0x80;
const NO_SUCH_NAME: u8 = 3;
const LONGEST_NAME: usize = 255;
/// Short, so that a name works again soon after it is taken off the list.
const SECONDS_TO_LIVE: u32 = 10;
/// With the class IN.
const A: [u8; 4] = [0, 1, 0, 1];
const AAAA: [u8; 4] = [0, 28, 0, 1];

/// DNS, mDNS or LLMNR.
pub fn is_dns(ports: [u16; 2]) -> bool {
    ports.iter().any(|port| matches!(port, 53 | 5353 | 5355))
}

/// For a query, or in place of a response, with one question. Also says which of them it was.
pub fn reply(message: &[u8], answer: Answer) -> Option<(bool, Vec<u8>)> {
    let header = message.first_chunk::<HEADER_LEN>().filter(|it| it[2] & OPCODE == 0 && it[4..6] == [0, 1])?;
    let mut end = HEADER_LEN;
    while let len @ 1.. = usize::from(*message.get(end)?) {
        end += (len < 64 && end + len + 2 - HEADER_LEN <= LONGEST_NAME).then_some(1 + len)?;
    }
    let question = message.get(HEADER_LEN..end + 1 + A.len())?;
    let (code, address) = match (answer, *question.last_chunk()?) {
        (Answer::Reject, _) => return None,
        (Answer::Nxdomain, _) => (NO_SUCH_NAME, None),
        (Answer::Sinkhole(Some(address), _), A) => (0, Some(address.octets().to_vec())),
        (Answer::Sinkhole(_, Some(address)), AAAA) => (0, Some(address.octets().to_vec())),
        (Answer::Sinkhole(..), _) => (0, None),
    };
    let flags = [IS_RESPONSE | header[2] & WANTS_RECURSION, OFFERS_RECURSION | code];
    let mut reply = [&header[..2], &flags, &[0, 1, 0, address.is_some().into(), 0, 0, 0, 0], question].concat();
    if let Some(address) = address {
        let (name, kind) = ([0xc0, HEADER_LEN as u8], &question[question.len() - A.len()..]);
        reply.extend([&name, kind, &SECONDS_TO_LIVE.to_be_bytes(), &[0, address.len() as u8], &address].concat());
    }
    Some((header[2] & IS_RESPONSE == 0, reply))
}
