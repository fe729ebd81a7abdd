//! The terminal, for as long as `top` has all of it.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use console::Term;

use crate::cli::terminal::to_stdout;
use crate::error::Result;
use crate::tools::top::Size;

/// The alternate screen, no cursor and no wrapping; and the reverse.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const CLEAR_LINE: &str = "\x1b[2K";

/// Dropping it gives the terminal back as it was.
pub struct Screen {
    saved_modes: Option<String>,
}

impl Screen {
    pub fn take() -> Result<Self> {
        let screen = Self { saved_modes: io::stdin().is_terminal().then(|| stty(&["-g"])).flatten() };
        if screen.saved_modes.is_some() {
            stty(&["-icanon", "-echo", "min", "1"]);
        }
        to_stdout(ENTER).map(|()| screen)
    }

    pub fn size(&self) -> Size {
        let (rows, columns) = Term::stdout().size();
        Size { rows: rows.into(), columns: columns.into() }
    }

    /// One write that replaces every line, so nothing flickers or is left over.
    pub fn draw(&self, lines: &[String], size: Size) -> Result<()> {
        let line = |row: usize| format!("\x1b[{}H{CLEAR_LINE}{}", row + 1, lines.get(row).map_or("", String::as_str));
        to_stdout(&(0..size.rows).map(line).collect::<String>())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = to_stdout(LEAVE);
        self.saved_modes.as_deref().and_then(|modes| stty(&[modes.trim()]));
    }
}

/// `console` changes modes only for the length of a blocking read, and a signal would leave them changed.
fn stty(args: &[&str]) -> Option<String> {
    let output = Command::new("stty").args(args).stdin(Stdio::inherit()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
