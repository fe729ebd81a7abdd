//! The lines in which packets with equal `ORDER_KEY`s wait: their sizes, and the header for each layout.

use super::target::Layout;

/// How many lines a GPU has.
pub const LINES: usize = 8192;
/// The most work-items that share a line there: a warp, whose barriers are cheap.
pub const LINE_LANES: usize = 32;
/// Packets that are linked among themselves.
const TILE: usize = 512;

pub fn header(layout: Layout) -> String {
    match layout {
        Layout::Runs => concat!("#line 1 \"pktsieve/lines_cpu.h\"\n", include_str!("lines_cpu.h")).into(),
        Layout::Wide => format!(
            "#define PKS_LINES {LINES}u\n#define PKS_LINE_LANES {LINE_LANES}u\n#define PKS_TILE {TILE}u\n\
             #line 1 \"pktsieve/lines_gpu.h\"\n{}",
            include_str!("lines_gpu.h")
        ),
    }
}

/// The length of `pks_order` for batches of so many packets.
pub fn words(layout: Layout, packets: usize) -> usize {
    match layout {
        // They are read 64 at a time, and `pks_load8` may touch a little more.
        Layout::Runs => packets.next_multiple_of(64) + 4,
        Layout::Wide => 2 + 2 * LINES + packets.div_ceil(TILE) * (LINES + 3 * TILE),
    }
}
