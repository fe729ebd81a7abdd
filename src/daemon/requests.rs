//! Who answers which request.

use std::sync::Arc;

use serde::Serialize;

use super::arguments::list_buffers;
use super::clients::Answer;
use super::events::Broadcast;
use super::loader::Loader;
use super::protocol::{Request, reply};
use super::status::Status;
use super::work_queue::WorkQueue;
use super::{http, metrics};
use crate::error::{Error, Result};
use crate::filter::ListChange;

const RULES_IN_STATS: usize = 100;

pub struct Responder {
    pub status: Arc<Status>,
    pub events: Broadcast,
    pub loader: WorkQueue<Loader>,
    /// Reads counts from the device, and so need not wait behind a compiler.
    pub reader: WorkQueue<Arc<Status>>,
}

impl Responder {
    pub fn control(&self, line: &[u8]) -> Answer {
        match serde_json::from_slice(line) {
            Ok(Request::Stats) => self.read(|status| reply(Ok(status.summary(RULES_IN_STATS)))),
            Ok(Request::Buffers) => Answer::Now(reply(list_buffers(&self.status))),
            Ok(Request::Events) => self.events.follow(&self.status.pipeline.plan().config),
            Ok(Request::Reload) => self.load(Loader::reload),
            Ok(Request::Restart) => {
                let answer = self.load(Loader::restart);
                // Only after the answer.
                self.loader.add(Loader::leave_if_succeeded);
                answer
            }
            Ok(Request::Read { name, offset, length }) => self.load(move |loader| loader.read(&name, offset, length)),
            Ok(Request::Write { name, offset, data }) => self.load(move |loader| loader.write(&name, offset, data)),
            Ok(Request::Clear { name }) => self.load(move |loader| loader.clear(&name)),
            Ok(Request::Set { name, value }) => self.load(move |loader| loader.set(&name, &value)),
            Ok(Request::Edits { name }) => self.load(move |loader| loader.edits(&name)),
            Ok(Request::Add { name, entries, ttl }) => {
                self.load(move |loader| loader.edit(&name, ListChange::Add, entries, ttl))
            }
            Ok(Request::Remove { name, entries }) => {
                self.load(move |loader| loader.edit(&name, ListChange::Remove, entries, None))
            }
            Ok(Request::Reset { name }) => self.load(move |loader| loader.reset(&name)),
            Ok(Request::Why { subject }) => self.read(move |status| reply(status.why(&subject))),
            Ok(Request::Flows { host }) => self.read(move |status| reply(Ok(status.flows(host)))),
            Ok(Request::Forget { id }) => self.load(move |loader| loader.forget(id)),
            Err(error) => {
                let why = format!("cannot read the request: {error}; use this version's `pktsieve ctl`");
                Answer::Now(reply::<()>(Err(Error::invalid(why))))
            }
        }
    }

    pub fn metrics(&self, request: &[u8]) -> Answer {
        let request = request.to_vec();
        self.read(move |status| http::respond(&request, || metrics::render(&status.summary(0))))
    }

    fn load<T: Serialize>(&self, work: impl FnOnce(&mut Loader) -> Result<T> + Send + 'static) -> Answer {
        let too_late = || Err(Error::failed("the daemon has been restarted meanwhile; try again"));
        Answer::Later(
            self.loader.add(move |loader| reply(if loader.status.has_successor() { too_late() } else { work(loader) })),
        )
    }

    fn read(&self, work: impl FnOnce(&Status) -> Vec<u8> + Send + 'static) -> Answer {
        Answer::Later(self.reader.add(|status| work(status)))
    }
}
