//! Where each of a filter's rules was written.

use std::sync::Arc;

#[derive(Debug, Default, Clone)]
pub struct Origins {
    /// By rule. The lines of several files are numbered through.
    pub lines: Arc<[u32]>,
    /// Each after so many lines. Empty for a list whose hits name no file.
    pub files: Arc<[(u32, String)]>,
}

impl Origins {
    /// A rule's file, and its line in that.
    pub fn of(&self, rule: usize) -> Option<(Option<&str>, u32)> {
        let line = *self.lines.get(rule)?;
        let file = self.files[..self.files.partition_point(|(before, _)| *before < line)].last();
        Some(file.map_or((None, line), |(before, name)| (Some(name), line - before)))
    }
}
