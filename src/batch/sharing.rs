//! Copies of a batch for devices to judge, and their verdicts brought back.

use super::packets::Batch;
use super::records::Outcome;

impl Batch {
    /// Fills an empty batch of the same capacity with the same packets.
    pub fn copy_from(&mut self, original: &Self) {
        self.origin.clone_from(&original.origin);
        let (mut filler, used) = (self.filler(), original.bytes_used());
        filler.bytes[..used].copy_from_slice(&original.bytes()[..used]);
        original.descriptors().iter().for_each(|descriptor| _ = filler.describe(*descriptor));
    }

    /// Takes over what was decided for a copy. Returns how many packets that is.
    pub fn merge_report(&mut self, copy: &Self) -> usize {
        self.events.extend(&copy.events);
        self.findings.append(&mut copy.findings.clone());
        self.device_seconds = copy.device_seconds;
        let (tally, outcomes) = self.report_mut();
        let unread = tally.unread.joined(&copy.tally().unread);
        let sums: &mut [u32] = bytemuck::cast_slice_mut(bytemuck::bytes_of_mut(tally));
        let counts: &[u32] = bytemuck::cast_slice(bytemuck::bytes_of(copy.tally()));
        sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(*count));
        tally.unread = unread;
        copy.decided().for_each(|index| outcomes[index] = copy.outcomes()[index]);
        self.outputs.merge(&copy.outputs, copy.len(), copy.decided());
        copy.decided().count()
    }

    /// Takes over those packets as they were rewritten.
    pub fn merge_bytes(&mut self, copy: &Self) {
        for index in copy.decided() {
            let packet = self.descriptors()[index];
            self.bytes_mut()[packet.offset as usize..][..packet.cap_len as usize].copy_from_slice(copy.packet(&packet));
        }
    }

    fn decided(&self) -> impl Iterator<Item = usize> + Clone {
        let outcomes = self.outcomes();
        (0..outcomes.len()).filter(move |&index| outcomes[index].fate != Outcome::ELSEWHERE)
    }
}
