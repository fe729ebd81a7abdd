//! The nfnetlink_queue messages, with no I/O. Headers are in host order, and the values in attributes big-endian.

use libc::c_int;
use nix::errno::Errno;

use crate::port::live::netlink::{ATTRIBUTE_HEADER_LEN, HEADER_LEN, add_attributes, next_attribute};

/// With the `nfgenmsg` after the `nlmsghdr`.
const HEADERS_LEN: usize = HEADER_LEN + 4;

/// The longest packet that an attribute holds. The kernel cuts off the rest.
const COPY_LIMIT: u32 = 0xffff - ATTRIBUTE_HEADER_LEN as u32;
/// Room for that and every other attribute.
pub const MAX_MESSAGE: usize = 68 << 10;

const fn message_type(kind: c_int) -> u16 {
    (libc::NFNL_SUBSYS_QUEUE << 8 | kind) as u16
}

/// The kernel's copy of a packet that it holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub id: u32,
    /// From the IP header on.
    pub bytes: &'a [u8],
    pub wire_len: u32,
    pub mark: u32,
    /// The one that it came in by, or else leaves by.
    pub interface: u32,
    pub is_super_packet: bool,
    pub is_checksum_pending: bool,
}

impl<'a> Packet<'a> {
    /// `None` for any other message.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let mut rest = body(message, message_type(libc::NFQNL_MSG_PACKET))?.get(HEADERS_LEN - HEADER_LEN..)?;
        let (mut id, mut bytes, mut wire_len, mut info) = (None, &[][..], 0, 0);
        let (mut mark, mut interface) = (0, 0);
        while rest.len() >= ATTRIBUTE_HEADER_LEN {
            let (kind, value) = next_attribute(&mut rest)?;
            let number = || value.first_chunk().copied().map(u32::from_be_bytes);
            match kind {
                libc::NFQA_PACKET_HDR => id = number(),
                libc::NFQA_PAYLOAD => bytes = value,
                libc::NFQA_MARK => mark = number()?,
                libc::NFQA_IFINDEX_INDEV | libc::NFQA_IFINDEX_OUTDEV if interface == 0 => interface = number()?,
                libc::NFQA_CAP_LEN => wire_len = number()?,
                libc::NFQA_SKB_INFO => info = number()? as c_int,
                _ => {}
            }
        }
        Some(Self {
            id: id?,
            bytes,
            mark,
            interface,
            wire_len: wire_len.max(bytes.len() as u32),
            is_super_packet: info & libc::NFQA_SKB_GSO != 0,
            is_checksum_pending: info & libc::NFQA_SKB_CSUMNOTREADY != 0,
        })
    }
}

/// The error in a message that refuses a request.
pub fn refusal(message: &[u8]) -> Option<Errno> {
    let code = i32::from_ne_bytes(*body(message, libc::NLMSG_ERROR as u16)?.first_chunk()?);
    (code != 0).then(|| Errno::from_raw(code.wrapping_neg()))
}

fn body(message: &[u8], wanted: u16) -> Option<&[u8]> {
    let (header, body) = message.split_at_checked(HEADER_LEN)?;
    (header[4..6] == wanted.to_ne_bytes()).then_some(body)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Drop,
    Accept,
    /// To the back of the same queue.
    Requeue,
}

/// Requests about one queue, to be sent in one go. The kernel acts on them in order.
pub struct Requests {
    queue: u16,
    bytes: Vec<u8>,
}

impl Requests {
    pub fn new(queue: u16) -> Self {
        Self { queue, bytes: Vec::new() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Does nothing, if this process may use queues.
    pub fn probe(&mut self) -> &mut Self {
        self.add(libc::NFQNL_MSG_CONFIG, &[(libc::NFQA_CFG_CMD, &[libc::NFQNL_CFG_CMD_PF_BIND as u8, 0, 0, 0])])
    }

    /// Takes the queue, and lifts its own limit so that only the socket's buffer can overflow. That leaves a gap in
    /// the ids, whereas a packet that fails open at the queue's limit leaves no trace.
    pub fn bind(&mut self, fails_open: bool, takes_offloads: bool) -> &mut Self {
        let [a, b, c, d] = COPY_LIMIT.to_be_bytes();
        let flags =
            c_int::from(fails_open) * libc::NFQA_CFG_F_FAIL_OPEN + c_int::from(takes_offloads) * libc::NFQA_CFG_F_GSO;
        self.add(
            libc::NFQNL_MSG_CONFIG,
            &[
                (libc::NFQA_CFG_CMD, &[libc::NFQNL_CFG_CMD_BIND as u8, 0, 0, 0]),
                (libc::NFQA_CFG_PARAMS, &[a, b, c, d, libc::NFQNL_COPY_PACKET as u8]),
                (libc::NFQA_CFG_QUEUE_MAXLEN, &u32::MAX.to_be_bytes()),
                (libc::NFQA_CFG_MASK, &flags.to_be_bytes()),
                (libc::NFQA_CFG_FLAGS, &flags.to_be_bytes()),
            ],
        )
    }

    /// From now on the kernel cuts up super-packets and finishes checksums before it queues them.
    pub fn refuse_offloads(&mut self) -> &mut Self {
        let mask = libc::NFQA_CFG_F_GSO.to_be_bytes();
        self.add(libc::NFQNL_MSG_CONFIG, &[(libc::NFQA_CFG_MASK, &mask), (libc::NFQA_CFG_FLAGS, &[0; 4])])
    }

    /// Sets how many packets the queue holds.
    pub fn limit(&mut self, packets: u32) -> &mut Self {
        self.add(libc::NFQNL_MSG_CONFIG, &[(libc::NFQA_CFG_QUEUE_MAXLEN, &packets.to_be_bytes())])
    }

    pub fn verdict(&mut self, id: u32, verdict: Verdict) -> &mut Self {
        self.add(libc::NFQNL_MSG_VERDICT, &[(libc::NFQA_VERDICT_HDR, &self.verdict_header(id, verdict))])
    }

    /// One verdict for every waiting packet up to this one.
    pub fn verdict_up_to(&mut self, id: u32, verdict: Verdict) -> &mut Self {
        self.add(libc::NFQNL_MSG_VERDICT_BATCH, &[(libc::NFQA_VERDICT_HDR, &self.verdict_header(id, verdict))])
    }

    /// Accepts a packet, perhaps with new bytes in place of all the old, and with a new mark.
    pub fn accept_changed(&mut self, id: u32, packet: Option<&[u8]>, mark: Option<u32>) -> &mut Self {
        let (header, mark) = (self.verdict_header(id, Verdict::Accept), mark.map(u32::to_be_bytes));
        let mut attributes = vec![(libc::NFQA_VERDICT_HDR, &header[..])];
        attributes.extend(packet.map(|packet| (libc::NFQA_PAYLOAD, packet)));
        attributes.extend(mark.as_ref().map(|mark| (libc::NFQA_MARK, &mark[..])));
        self.add(libc::NFQNL_MSG_VERDICT, &attributes)
    }

    fn verdict_header(&self, id: u32, verdict: Verdict) -> [u8; 8] {
        let code = match verdict {
            Verdict::Drop => libc::NF_DROP as u32,
            Verdict::Accept => libc::NF_ACCEPT as u32,
            Verdict::Requeue => u32::from(self.queue) << 16 | libc::NF_QUEUE as u32,
        };
        (u64::from(code) << 32 | u64::from(id)).to_be_bytes()
    }

    fn add(&mut self, kind: c_int, attributes: &[(c_int, &[u8])]) -> &mut Self {
        let start = self.bytes.len();
        self.bytes.resize(start + HEADERS_LEN, 0);
        add_attributes(&mut self.bytes, attributes);
        let message = &mut self.bytes[start..];
        let len = message.len() as u32;
        message[..4].copy_from_slice(&len.to_ne_bytes());
        message[4..6].copy_from_slice(&message_type(kind).to_ne_bytes());
        message[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
        message[HEADERS_LEN - 2..HEADERS_LEN].copy_from_slice(&self.queue.to_be_bytes());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queued_packet() -> Vec<u8> {
        let mut requests = Requests::new(7);
        requests.add(
            libc::NFQNL_MSG_PACKET,
            &[
                (libc::NFQA_PACKET_HDR, &[0, 0, 1, 2, 8, 0, 3]),
                (libc::NFQA_MARK, &[9; 4]),
                (libc::NFQA_CAP_LEN, &[0, 1, 0, 0]),
                (libc::NFQA_SKB_INFO, &[0, 0, 0, 2]),
                (libc::NFQA_PAYLOAD, b"bytes"),
            ],
        );
        requests.bytes.truncate(requests.bytes.len() - 3);
        requests.bytes
    }

    #[test]
    fn a_packet_is_read_without_its_last_padding() {
        let expected = Packet {
            id: 258,
            bytes: b"bytes",
            wire_len: 65_536,
            mark: 0x0909_0909,
            interface: 0,
            is_super_packet: true,
            is_checksum_pending: false,
        };
        assert_eq!(Packet::parse(&queued_packet()), Some(expected));
    }

    #[test]
    fn a_damaged_message_is_refused_or_read_within_bounds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let refused = (0..3000).filter(|_| {
            let mut message = queued_packet();
            let damaged = rng.usize(..message.len());
            message[damaged] = rng.u8(..);
            message.truncate(rng.usize(..message.len() * 2));
            Packet::parse(&message).is_none()
        });
        assert!((500..2500).contains(&refused.count()));
    }
}
