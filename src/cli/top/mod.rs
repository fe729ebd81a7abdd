//! `pktsieve top`

mod screen;

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nix::sys::signal::{SigSet, Signal, raise};

use super::terminal;
use crate::config::parse_duration;
use crate::daemon::client::ask;
use crate::daemon::protocol::{Request, USUAL_SOCKET};
use crate::engine::summary::Summary;
use crate::error::{Error, Result};
use crate::process::start_thread;
use crate::tools::top::{Size, page, waiting};
use screen::Screen;

/// For a pipe or a file.
const PAGE: Size = Size { rows: 200, columns: 200 };
const SIGNALS: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP, Signal::SIGWINCH];

#[derive(clap::Args)]
#[command(after_help = "Press q to quit. Into a pipe or a file, it prints one interval and ends.")]
pub struct Options {
    /// The daemon's control socket
    #[arg(long, value_name = "PATH", default_value = USUAL_SOCKET)]
    socket: PathBuf,
    /// The time that rates are taken over
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
}

fn parse_interval(text: &str) -> std::result::Result<Duration, String> {
    match parse_duration(text)? {
        interval if (Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&interval) => Ok(interval),
        _ => Err("use 100ms to 1h".into()),
    }
}

enum Event {
    Answer(Result<Box<Summary>>),
    Resized,
    Suspend,
    Quit,
}

pub fn run(options: &Options) -> Result<()> {
    // A wrong path or a missing right is an error now. Later, the daemon may only be restarting.
    let first = stats(&options.socket)?;
    if !io::stdout().is_terminal() {
        thread::sleep(options.interval);
        let lines = page(&*stats(&options.socket)?, Some(&first), PAGE);
        return terminal::to_stdout(&(lines.join("\n") + "\n"));
    }
    let events = listen(options)?;
    let (mut now, mut before, mut screen) = (Ok(first), None, Screen::take()?);
    loop {
        let size = screen.size();
        let lines = now.as_deref().map_or_else(|error| waiting(error, size), |now| page(now, before.as_deref(), size));
        screen.draw(&lines, size)?;
        match events.recv().unwrap_or(Event::Quit) {
            Event::Answer(answer) => before = std::mem::replace(&mut now, answer).ok(),
            Event::Resized => {}
            Event::Suspend => {
                drop(screen);
                let _ = raise(Signal::SIGSTOP);
                screen = Screen::take()?;
            }
            Event::Quit => return Ok(()),
        }
    }
}

fn stats(socket: &Path) -> Result<Box<Summary>> {
    ask(socket, &Request::Stats)
}

/// Each source has a thread, so that a daemon that does not answer cannot keep the terminal.
fn listen(options: &Options) -> Result<Receiver<Event>> {
    let (sender, events) = crossbeam_channel::bounded(0);
    let signals: SigSet = SIGNALS.into_iter().collect();
    signals.thread_block().map_err(|errno| Error::failed(format!("cannot watch for signals: {errno}")))?;
    relay(&sender, move || match signals.wait().ok()? {
        Signal::SIGWINCH => Some(Event::Resized),
        Signal::SIGTSTP => Some(Event::Suspend),
        _ => Some(Event::Quit),
    })?;
    if io::stdin().is_terminal() {
        let is_quit = |key: &u8| key.eq_ignore_ascii_case(&b'q');
        relay(&sender, move || {
            io::stdin().lock().bytes().map_while(io::Result::ok).find(is_quit).map(|_| Event::Quit)
        })?;
    }
    let (socket, interval) = (options.socket.clone(), options.interval);
    relay(&sender, move || {
        thread::sleep(interval);
        Some(Event::Answer(stats(&socket)))
    })?;
    Ok(events)
}

fn relay(sender: &Sender<Event>, next: impl FnMut() -> Option<Event> + Send + 'static) -> Result<()> {
    let sender = sender.clone();
    start_thread("top", move || std::iter::from_fn(next).try_for_each(|event| sender.send(event).ok())).map(drop)
}
