//! Measures a chain on a capture, or standard workloads, on each device.

mod figures;
mod latency;
mod process;
mod trial;

mod workloads;

use serde::Serialize;
use strum::VariantArray;

pub use figures::{Measure, Rate};
pub use trial::Trial;
pub use workloads::{Folder, USUAL, Workload};

use crate::error::Result;
use crate::process::Interrupt;
use figures::Figures;
use trial::Files;
use workloads::Expected;

/// `None` for the user's own captures.
type Standard = Option<(Files, Expected)>;

/// One workload on one device.
#[derive(Serialize)]
pub struct Case {
    pub workload: String,
    /// What `--device` takes to choose this case's device.
    pub selector: String,
    /// Where they are kept.
    #[serde(flatten)]
    pub files: Option<Files>,
    #[serde(flatten)]
    pub figures: Figures,
}

pub struct Bench<'a> {
    /// Each as `--device` takes it.
    pub devices: Vec<String>,
    /// With none, each workload has its usual ones.
    pub measures: &'a [Measure],
    pub runs: u32,
    pub interrupt: &'a Interrupt,
    /// Gets each case as it ends. A device that fails does not hold up the others.
    pub report: &'a mut dyn FnMut(Result<Case>),
}

impl Bench<'_> {
    pub fn measure_workloads(&mut self, workloads: &[Workload], mut folder: Folder) -> Result<()> {
        for workload in workloads {
            let prepared = folder.prepare(workload, &self.interrupt.stop)?;
            self.interrupt.unless_cut_short()?;

            self.measure(&workload.name, workload.measures, Some(prepared), folder.is_kept())?;
        }
        Ok(())
    }

    /// Those that the command line names.
    pub fn measure_captures(&mut self) -> Result<()> {
        self.measure("your capture", Measure::VARIANTS, None, false)
    }

    fn measure(&mut self, workload: &str, usual: &[Measure], standard: Standard, keeps_files: bool) -> Result<()> {
        let (measures, (files, expected)) =
            (if self.measures.is_empty() { usual } else { self.measures }, standard.unzip());
        for device in &self.devices {
            let trial = Trial { files: files.clone(), device: device.clone(), measures: measures.to_vec() };
            let measured = process::measure(&trial, self.runs, &self.interrupt.stop).and_then(|figures| {
                expected.iter().try_for_each(|expected| expected.check(&figures)).map(|()| figures)
            });
            self.interrupt.unless_cut_short()?;
            let files = trial.files.filter(|_| keeps_files);
            let measured = measured.map_err(|error| error.within(format!("{workload} on device {device}")));
            match measured.map(|figures| Case { workload: workload.into(), selector: trial.device, files, figures }) {
                Err(error) if error.is_invalid_input() => return Err(error),
                ended => (self.report)(ended),
            }
        }
        Ok(())
    }
}
