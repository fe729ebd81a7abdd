//! Shows each case as it ends, and then all of them: as tables, JSON and a chart.

use std::path::Path;

use serde_json::json;
use strum::VariantArray;

use super::chart::{self, Bar};
use crate::cli::terminal;
use crate::error::{Error, Result};
use crate::text::per_second;
use crate::tools::bench::{Case, Measure, Rate, Workload};

#[derive(Default)]
pub struct Results {
    cases: Vec<Case>,
    failures: usize,
}

impl Results {
    pub fn add(&mut self, case: Result<Case>) {
        let Ok(case) = case.inspect_err(terminal::show_error) else { return self.failures += 1 };
        for cells in Measure::VARIANTS.iter().filter_map(|&measure| case.figures.cells(measure)) {
            let cells: Vec<String> = cells.iter().map(|(heading, cell)| format!("{heading} {cell}")).collect();
            log::info!("{} on {}: {}", case.workload, case.figures.device, cells.join(", "));
        }
        if let Some((first, ours)) = self.rates(&case.workload).next().zip(case.figures.rate.as_ref())
            && first.selection != ours.selection
        {
            log::warn!("the devices drop different packets; a filter may depend on the order within a batch");
        }
        self.cases.push(case);
    }

    fn rates(&self, workload: &str) -> impl Iterator<Item = &Rate> {
        self.cases.iter().filter(move |case| case.workload == workload).filter_map(|case| case.figures.rate.as_ref())
    }

    pub fn show(&self, as_json: bool, chart: Option<&Path>) -> Result<()> {
        if as_json {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            terminal::print_json(&json!({ "cores": cores, "cases": self.cases }))?;
        } else {
            let tables: Vec<String> = Measure::VARIANTS.iter().filter_map(|&measure| self.table(measure)).collect();
            terminal::to_stdout(&tables.join("\n"))?;
        }
        if let Some(path) = chart {
            if self.cases.iter().all(|case| case.figures.rate.is_none()) && self.failures == 0 {
                return Err(Error::invalid("--chart draws rates, and none was measured; add --measure rate"));
            }
            std::fs::write(path, self.chart())
                .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))?;
        }
        match self.failures {
            0 => Ok(()),
            failures => Err(Error::failed(format!("{failures} of {} cases failed", failures + self.cases.len()))),
        }
    }

    fn table(&self, measure: Measure) -> Option<String> {
        let is_compared =
            measure == Measure::Rate && self.cases.iter().any(|case| self.rates(&case.workload).count() > 1);
        let (mut headings, mut rows) = (Vec::new(), Vec::new());
        for Case { workload, data, figures, .. } in &self.cases {
            let Some(cells) = figures.cells(measure) else { continue };
            let mut row = [vec![("workload", workload.clone()), ("device", figures.device.clone())], cells].concat();
            row.splice(1..1, data.map(|data| ("data", data.to_owned())));
            if let Some(rate) = figures.rate.as_ref().filter(|_| is_compared) {
                let slowest = self.rates(workload).map(|rate| rate.seconds).fold(0.0, f64::max);
                row.push(("to slowest", format!("{:.2}x", slowest / rate.seconds)));
            }
            headings = row.iter().map(|(heading, _)| *heading).collect();
            rows.push(row.into_iter().map(|(_, cell)| cell).collect());
        }
        let names = 2 + usize::from(headings.contains(&"data"));
        (!rows.is_empty()).then(|| terminal::table(&headings, names, rows))
    }

    fn chart(&self) -> String {
        let bars = self.cases.iter().filter_map(|Case { workload, data, figures, .. }| {
            let (rate, no_filter) = figures.rate.as_ref().zip(figures.no_filter.as_ref())?;
            let (value, share) = (rate.bits_per_second, no_filter.seconds / rate.seconds);
            let label = format!("{}, {share:.2} of no filter", per_second(value, "b/s"));
            let section = data.unwrap_or_default().to_owned();
            Some(Bar { section, group: workload.clone(), series: figures.device.clone(), value, label })
        });
        chart::draw("pktsieve, from the page cache to the verdict", &bars.collect::<Vec<_>>())
    }
}

pub fn list(workloads: &[Workload], has_corpus: bool, as_json: bool) -> Result<()> {
    if as_json {
        let listed = workloads
            .iter()
            .map(|ours| json!({ "name": ours.name, "data": ours.data(has_corpus), "about": ours.about() }));
        return terminal::print_json(&json!({ "workloads": listed.collect::<Vec<_>>() }));
    }
    let rows = workloads.iter().map(|ours| vec![ours.name.clone(), ours.data(has_corpus).into(), ours.about()]);
    terminal::to_stdout(&terminal::table(&["workload", "data", "what it is"], 3, rows))
}
