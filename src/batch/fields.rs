//! The fields that filters add to their events. `filters/pktsieve/events.h` writes them.

use super::records::Event;

const IS_FIELD: u16 = 0x4000;
const BYTES_PER_RECORD: usize = 32;
const HEX: u8 = 1;
const NUMBER: u8 = 2;

pub enum FieldValue {
    Text(Vec<u8>),
    Hex(Vec<u8>),
    Number(u64),
}

/// A batch's records, by packet and filter.
#[derive(Default, Clone)]
pub struct Fields(Vec<Event>);

fn place(record: &Event) -> (u32, u16) {
    (record.packet, record.filter & !IS_FIELD)
}

impl Fields {
    /// Takes them out from among the events.
    pub fn take_from(&mut self, events: &mut Vec<Event>) {
        self.0.clear();
        self.0.extend(events.extract_if(.., |record| record.filter & IS_FIELD != 0));
        // A field's records must stay together.
        self.0.sort_by_key(place);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// An event's, each with its key, in the order in which they were added.
    pub fn of(&self, event: &Event) -> impl Iterator<Item = (Vec<u8>, FieldValue)> {
        let start = self.0.partition_point(|record| place(record) < place(event));
        let mut records = self.0[start..].iter().take_while(move |record| place(record) == place(event));
        let next = move || {
            let head = records.next()?;
            let (key_len, len) = (usize::from(head.src_port), usize::from(head.dst_port));
            let rest = records.by_ref().take((key_len + len).div_ceil(BYTES_PER_RECORD).saturating_sub(1));
            let parts = std::iter::once(head).chain(rest).map(|record| &bytemuck::bytes_of(record)[..BYTES_PER_RECORD]);
            let mut key = parts.collect::<Vec<_>>().concat();
            let value = key.get(key_len..key_len + len)?.to_vec();
            key.truncate(key_len);
            let value = match head.effect {
                NUMBER => FieldValue::Number(u64::from_le_bytes(*value.first_chunk()?)),
                HEX => FieldValue::Hex(value),
                _ => FieldValue::Text(value),
            };
            Some((head.rule().is_none_or(|rule| rule == event.rule)).then_some((key, value)))
        };
        std::iter::from_fn(next).flatten()
    }
}
