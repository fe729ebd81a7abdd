//! Launches kernels with no packets, here or in child processes.
//!
//! PoCL finishes compiling at a kernel's first launch, one kernel at a time, and holds up every other launch meanwhile.
//! So children fill its cache: several at once when it is cold, and always while packets flow.

use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::api::{self, Context};
use super::kernels::set_argument;
use super::list::list;
use crate::batch::Tally;
use crate::device::boundary::DeviceInfo;
use crate::error::{Error, Result};
use crate::kernel::{BatchSize, Launch, Program};
use crate::process::{Channel, end_with_parent, lock, offer_to_oom_killer, own_command};

const LONGEST_COMPILE: Duration = Duration::from_secs(300);
/// Each takes some hundred MiB.
const MOST_CHILDREN: usize = 8;

/// The indices of a program and of one of its launches.
pub type Piece = (usize, usize);

/// Every buffer is the same small one, whose first word is returned.
pub fn launch_alone(context: &Context, built: &Arc<api::Program>, launch: &Launch) -> Result<u32> {
    let (queue, mut word) = (context.queue()?, [0; 4]);
    let (only, mut kernel) = (context.zeroed(&queue, size_of::<Tally>())?, built.kernel(&launch.kernel)?);
    launch.misfit(&kernel.limits()?).map_or(Ok(()), |why| Err(Error::invalid(why)))?;
    for (index, argument) in (0..).zip(&launch.arguments) {
        set_argument(&mut kernel, index, argument, |_| Ok(&only), |_| 0)?;
    }
    let group = launch.group_within(kernel.largest_group);
    queue.launch(&kernel, launch.items(BatchSize::default(), &group), &group, None)?.wait()?;
    queue.read(&only, 0, &mut word).map(|()| u32::from_le_bytes(word))
}

/// One for each kernel. Each program's first comes early, as the others need it built.
pub fn pieces(programs: &[&Program]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for (index, Program { launches, .. }) in programs.iter().enumerate() {
        let is_first = |at: &usize| launches[..*at].iter().all(|earlier| earlier.kernel != launches[*at].kernel);
        pieces.extend((0..launches.len()).filter(is_first).map(|at| (index, at)));
    }
    pieces.sort_by_key(|(_, launch)| *launch > 0);
    pieces
}

pub fn in_children(device: &DeviceInfo, programs: &[&Program], pieces: &[Piece], children: usize) -> Result<()> {
    let to_do = Mutex::new(pieces.iter());
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, || in_child(device, programs, &to_do));
        let threads: Vec<_> = (0..children.min(pieces.len()).min(MOST_CHILDREN)).map(start).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.map_err(cannot_start)?.join().map_err(|_| Error::internal())?)
    })
}

fn cannot_start(error: io::Error) -> Error {
    Error::failed(format!("cannot start a process to compile the filters: {error}"))
}

fn in_child(device: &DeviceInfo, programs: &[&Program], to_do: &Mutex<std::slice::Iter<Piece>>) -> Result<()> {
    let (channel, theirs) = Channel::pair(LONGEST_COMPILE).map_err(cannot_start)?;
    let child = own_command().arg("warm-cache").stdin(theirs.0).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut child = child.map_err(cannot_start)?;
    let mut pieces = std::iter::from_fn(|| lock(to_do).next());
    let told = channel.tell(&(device.index, device.in_thread, programs));
    let worked =
        told.and_then(|()| pieces.try_for_each(|piece| channel.tell(piece).and_then(|()| channel.hear::<()>())));
    let status = child.kill().and_then(|()| child.wait()).map_err(cannot_start)?;
    worked.map_err(|_| {
        Error::failed(format!(
            "the compiler crashed, took too long, or ran out of memory or of room for its cache ({status}); \
             try `pktsieve doctor` and `pktsieve check`"
        ))
    })
}

/// The child's side of [`in_children`]. What it refuses, the parent's own compiler refuses too, and says why.
pub fn warm_cache() -> Result<()> {
    end_with_parent();
    offer_to_oom_killer(1000);
    let refusal = |error| Error::invalid(format!("only pktsieve itself runs this command: {error}"));
    let channel = Channel::from_parent().map_err(refusal)?;
    let (index, in_thread, programs): (usize, bool, Vec<Program>) = channel.hear().map_err(refusal)?;
    let device = list()?.into_iter().nth(index).ok_or_else(Error::internal)?;
    let context = Context::new(device.twin.filter(|_| in_thread).unwrap_or(device.handle))?;
    let mut built = vec![None; programs.len()];
    while let Ok((index, launch)) = channel.hear::<Piece>() {
        let Program { source, options, launches } = &programs[index];
        let built =
            built[index].get_or_insert_with(|| context.build(source, options).ok().and_then(|(built, _)| built));
        let _ = built.as_ref().map(|built| launch_alone(&context, built, &launches[launch]));
        channel.tell(&()).map_err(refusal)?;
    }
    Ok(())
}
