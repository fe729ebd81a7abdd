//! Launches a program with no packets, here or in a child process.
//!
//! PoCL finishes compiling at a kernel's first launch, and holds up every other launch meanwhile. So while packets
//! flow, a child is handed the program first, and fills PoCL's cache with it.

use std::io::{self, BufWriter, Write};
use std::process::Stdio;
use std::sync::Arc;

use super::api::{self, Context};
use super::kernels::set_argument;
use super::list::list;
use crate::batch::Tally;
use crate::device::boundary::DeviceInfo;
use crate::error::{Error, Result};
use crate::kernel::{BatchSize, Program};
use crate::process::{end_with_parent, offer_to_oom_killer, own_command};

/// In seconds.
const LONGEST_COMPILE: u32 = 300;
/// The child's last word. No status would do, as LLVM exits by itself when it cannot write.
const SURVIVED: &[u8] = b"survived\n";

/// Every buffer is the same small one, whose first word is returned.
pub fn launch_alone(context: &Context, built: &Arc<api::Program>, program: &Program) -> Result<u32> {
    let (queue, mut word) = (context.queue()?, [0; 4]);
    let only = context.zeroed(&queue, size_of::<Tally>())?;
    for launch in &program.launches {
        let mut kernel = built.kernel(&launch.kernel)?;
        launch.misfit(&kernel.limits()?).map_or(Ok(()), |why| Err(Error::invalid(why)))?;
        for (index, argument) in (0..).zip(&launch.arguments) {
            set_argument(&mut kernel, index, argument, |_| Ok(&only), |_| 0)?;
        }
        let group = launch.group_within(kernel.largest_group);
        queue.launch(&kernel, launch.items(BatchSize::default(), &group), &group, None)?.wait()?;
    }
    queue.read(&only, 0, &mut word).map(|()| u32::from_le_bytes(word))
}

pub fn in_child(device: &DeviceInfo, program: &Program) -> Result<()> {
    let run = || {
        let mut command = own_command();
        let mut child =
            command.arg("warm-cache").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        if let Some(mut pipe) = child.stdin.take().map(BufWriter::new) {
            // A child that has stopped reading says why by its status.
            let _ = serde_json::to_writer(&mut pipe, &(device.index, device.in_thread, program)).map(|()| pipe.flush());
        }
        child.wait_with_output()
    };
    match run().map(|end| (end.stdout.ends_with(SURVIVED), end.status)) {
        // What it refused, our own compiler refuses too, and says why.
        Ok((true, _)) => Ok(()),
        Ok((false, status)) => Err(Error::failed(format!(
            "the compiler crashed, took too long, or ran out of memory or of room for its cache ({status}); \
             try `pktsieve doctor` and `pktsieve check`"
        ))),
        Err(error) => Err(Error::failed(format!("cannot start a process to compile the filters: {error}"))),
    }
}

/// The child's side of [`in_child`].
pub fn warm_cache() -> Result<()> {
    end_with_parent();
    offer_to_oom_killer(1000);
    nix::unistd::alarm::set(LONGEST_COMPILE);
    let (index, in_thread, program): (usize, bool, Program) = serde_json::from_reader(io::stdin().lock())
        .map_err(|error| Error::invalid(format!("only the daemon runs this command: {error}")))?;
    let outcome = compile_and_launch(index, in_thread, &program);
    let _ = io::stdout().write_all(SURVIVED);
    outcome
}

fn compile_and_launch(index: usize, in_thread: bool, program: &Program) -> Result<()> {
    let Some(device) = list()?.into_iter().nth(index) else { return Ok(()) };
    let context = Context::new(device.twin.filter(|_| in_thread).unwrap_or(device.handle))?;
    let (built, _) = context.build(&program.source, &program.options)?;
    built.map_or(Ok(()), |built| launch_alone(&context, &built, program).map(drop))
}
