//! A listening socket and its clients, served from the main loop. Nothing waits, so a slow client holds up nobody.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};

use crate::error::{Error, Result};
use crate::process::MainLoop;

pub const MOST_CLIENTS: usize = 64;
/// How long a client has to send its request, and each time to take more of the answer.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

/// A socket that does not block.
pub trait Stream: Read + Write + AsRawFd + Send {}

impl<T: Read + Write + AsRawFd + Send> Stream for T {}

/// What is particular to one socket.
pub trait Protocol {
    const LONGEST_REQUEST: usize;

    fn listener(&self) -> &dyn AsRawFd;

    fn accept(&self) -> io::Result<Box<dyn Stream>>;

    /// Whether these bytes hold the end of a request. They overlap those of the last call by two.
    fn ends_request(bytes: &[u8]) -> bool;

    /// For one client too many.
    fn refusal() -> Vec<u8> {
        Vec::new()
    }
}

pub enum Answer {
    Now(Vec<u8>),
    Later(Receiver<Vec<u8>>),
    /// Asked for more whenever the client has taken the last, for as long as that stays.
    Endless(Box<dyn FnMut() -> Vec<u8> + Send>),
}

pub struct Server<P> {
    pub protocol: P,
    pub accepts: bool,
    clients: Vec<Client>,
}

impl<P: Protocol> Server<P> {
    pub fn new(protocol: P, main_loop: &MainLoop) -> Result<Self> {
        let watched = main_loop.watch(protocol.listener().as_raw_fd());
        watched
            .map(|()| Self { protocol, accepts: true, clients: Vec::new() })
            .map_err(|error| Error::failed(format!("cannot watch a socket: {error}")))
    }

    /// Takes each client as far as it can go now.
    pub fn serve(&mut self, main_loop: &MainLoop, now: Instant, mut answer: impl FnMut(&[u8]) -> Answer) {
        // A failed accept, as when descriptors have run out, is tried again in the next turn.
        while self.accepts
            && let Ok(mut stream) = self.protocol.accept()
        {
            if self.clients.len() == MOST_CLIENTS {
                let _ = stream.write_all(&P::refusal());
            } else if main_loop.watch(stream.as_raw_fd()).is_ok() {
                let (request, output) = (Vec::new(), io::Cursor::default());
                self.clients.push(Client { stream, request, answer: None, output, deadline: now + CLIENT_PATIENCE });
            }
        }
        self.clients.retain_mut(|client| match client.advance::<P>(now, &mut answer) {
            Ok(()) => false,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => now < client.deadline,
            Err(error) => {
                log::debug!("a client: {error}");
                false
            }
        });
    }
}

struct Client {
    stream: Box<dyn Stream>,
    request: Vec<u8>,
    /// What follows `output`. `None` until the request is whole.
    answer: Option<Answer>,
    output: io::Cursor<Vec<u8>>,
    deadline: Instant,
}

impl Client {
    /// Succeeds once all is said.
    fn advance<P: Protocol>(&mut self, now: Instant, answer_to: impl FnOnce(&[u8]) -> Answer) -> io::Result<()> {
        if self.answer.is_none() {
            self.read_request::<P>()?;
            self.answer = Some(answer_to(&std::mem::take(&mut self.request)));
        }
        let not_yet = || Err(io::ErrorKind::WouldBlock.into());
        if !matches!(self.answer, Some(Answer::Now(_))) {
            // A pager may stop reading for as long as it likes, and a reload takes as long as it takes.
            self.deadline = now + CLIENT_PATIENCE;
        }
        self.write(now)?;
        let more = match &mut self.answer {
            Some(Answer::Later(result)) => match result.try_recv() {
                Err(TryRecvError::Empty) => return not_yet(),
                bytes => bytes.unwrap_or_default(),
            },
            Some(Answer::Endless(more)) => {
                if self.stream.read(&mut [0]).is_ok() {
                    return Ok(());
                }
                self.output = io::Cursor::new(more());
                return self.write(now).and_then(|()| not_yet());
            }
            Some(Answer::Now(bytes)) => std::mem::take(bytes),
            None => Vec::new(),
        };
        (self.output, self.answer) = (io::Cursor::new(more), Some(Answer::Now(Vec::new())));
        self.write(now)
    }

    fn read_request<P: Protocol>(&mut self) -> io::Result<()> {
        let (known, room) = (self.request.len(), P::LONGEST_REQUEST - self.request.len());
        let read = Read::take(&mut self.stream, room as u64).read_to_end(&mut self.request);
        if P::ends_request(&self.request[known.saturating_sub(2)..]) { Ok(()) } else { read.map(drop) }
    }

    fn write(&mut self, now: Instant) -> io::Result<()> {
        while let rest @ [_, ..] = &self.output.get_ref()[self.output.position() as usize..] {
            let written = self.stream.write(rest)?;
            self.output.set_position(self.output.position() + written as u64);
            self.deadline = now + CLIENT_PATIENCE;
        }
        Ok(())
    }
}
