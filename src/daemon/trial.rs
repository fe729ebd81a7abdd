//! Tries a reload's lists in a child process, where memory is short, so that only the child can run out of it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::filter::Chain;
use crate::process::{end_with_parent, offer_to_oom_killer, own_command};
use crate::text::quote;

/// `config` is the chain's.
pub fn arrange(chain: &mut Chain, config: &Path) {
    for (index, link) in chain.links.iter_mut().enumerate() {
        let (config, name) = (config.to_owned(), quote(&link.name));
        link.safeguards.trial = Some(Arc::new(move || {
            let mut command = own_command();
            command.arg("try-filter").arg(index.to_string()).arg("--").arg(&config).stderr(Stdio::null());
            // Whatever else it meets, the reload meets too, and says so.
            match command.status().ok().and_then(|status| status.signal()) {
                Some(libc::SIGKILL | libc::SIGABRT) => Err(Error::failed(format!(
                    "the filter {name} does not fit in the memory that is left beside the running chain; \
                     shorten its list, or raise the limit"
                ))),
                _ => Ok(()),
            }
        }));
    }
}

/// The child's side.
pub fn try_filter(config: &Path, index: usize) -> Result<()> {
    end_with_parent();
    offer_to_oom_killer(1000);
    crate::text::refuse_pipes();
    let config = Config::load(config)?;
    let chain = Chain::read(&config)?;
    chain.links.get(index).map_or(Ok(()), |link| link.bind(&config.ports, &|_, _| Ok(1), &|_| None).map(drop))
}
