//! A thread that does for the main loop what may block, one thing at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use mio::Waker;

use crate::error::Result;
use crate::process::{MainLoop, Worker};

type Work<T> = Box<dyn FnOnce(&mut T) + Send>;

pub struct WorkQueue<T> {
    queue: (Sender<Work<T>>, Receiver<Work<T>>),
    thread: Worker<()>,
}

impl<T: Send + 'static> WorkQueue<T> {
    /// The thread owns `subject`.
    pub fn start(main_loop: &MainLoop, name: &str, mut subject: T) -> Result<Self> {
        let (queue, waker): ((_, Receiver<Work<T>>), Arc<Waker>) = (unbounded(), Arc::clone(&main_loop.waker));
        let to_do = queue.1.clone();
        let thread = main_loop.spawn(name, move || {
            for work in to_do {
                // A bug in one request must not cost the link, or the next request.
                let _ = catch_unwind(AssertUnwindSafe(|| work(&mut subject)));
                let _ = waker.wake();
            }
            Ok(())
        })?;
        Ok(Self { queue, thread })
    }

    /// The main loop is woken once the result is there.
    pub fn add<R: Send + 'static>(&self, work: impl FnOnce(&mut T) -> R + Send + 'static) -> Receiver<R> {
        let (done, result) = bounded(1);
        let _ = self.queue.0.send(Box::new(move |subject| _ = done.send(work(subject))));
        result
    }

    /// Forgets what has not begun, and joins the thread. One that is still in a compiler at `deadline` cannot be
    /// interrupted, and ends with the process.
    pub fn finish(self, main_loop: &mut MainLoop, deadline: Instant) {
        let Self { queue: (sender, to_do), thread } = self;
        drop(sender);
        to_do.try_iter().for_each(drop);
        while !thread.has_ended() && Instant::now() < deadline && main_loop.turn(Some(deadline)).is_ok() {}
        if thread.has_ended() {
            let _ = thread.join();
        }
    }
}
