//! The fuzz targets for the host's parsers. `device.c` has the device's, and scripts/fuzz.sh runs them all.

mod seeds;
mod targets;
#[cfg(test)]
mod tests;

pub use seeds::write_seeds;
pub use targets::TARGETS;
