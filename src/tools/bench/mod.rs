//! Measures a chain on a capture, or standard workloads, on each device.

mod figures;
mod latency;
mod process;
mod trial;

mod workloads;

use serde::Serialize;
use strum::VariantArray;

pub use figures::{Measure, Rate};
pub use trial::{Runs, Trial};
pub use workloads::{Corpus, Folder, USUAL, Workload};

use crate::error::Result;
use crate::process::Interrupt;
use figures::Figures;
use trial::Files;
use workloads::Prepared;

/// One workload on one device.
#[derive(Serialize)]
pub struct Case {
    pub workload: String,
    /// Whether a standard workload's traffic and lists are real.
    pub data: Option<&'static str>,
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

            self.measure(Some((workload, &prepared)), folder.is_kept())?;
        }
        Ok(())
    }

    /// Those that the command line names.
    pub fn measure_captures(&mut self) -> Result<()> {
        self.measure(None, false)
    }

    fn measure(&mut self, standard: Option<(&Workload, &Prepared)>, keeps_files: bool) -> Result<()> {
        let (workload, prepared) = standard.unzip();
        let may_have_state = workload.is_none_or(Workload::has_state);
        let (workload, usual) =
            workload.map_or(("your capture", Measure::VARIANTS), |ours| (&ours.name, ours.measures));
        let measures = if self.measures.is_empty() { usual } else { self.measures };
        let (data, expected) = (prepared.map(|ours| ours.data), prepared.and_then(|ours| ours.expected.as_ref()));
        for device in &self.devices {
            let files = prepared.map(|ours| ours.files.clone());
            let trial = Trial { files, may_have_state, device: device.clone(), measures: measures.to_vec() };
            let measured = process::measure(&trial, self.runs, &self.interrupt.stop).and_then(|figures| {
                expected.iter().try_for_each(|expected| expected.check(&figures)).map(|()| figures)
            });
            self.interrupt.unless_cut_short()?;
            let files = trial.files.filter(|_| keeps_files);
            let measured = measured.map_err(|error| error.within(format!("{workload} on device {device}")));
            let (workload, selector) = (workload.into(), trial.device);
            match measured.map(|figures| Case { workload, data, selector, files, figures }) {
                Err(error) if error.is_invalid_input() => return Err(error),
                ended => (self.report)(ended),
            }
        }
        Ok(())
    }
}
