//! What the mirror tells its user.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};

use super::hints::{Hint, Hints};

/// A warning is given once, until this many others have been given.
const REMEMBERED_WARNINGS: usize = 10_000;

pub enum Action<'a> {
    Mkdir(&'a str),
    /// A whole file, or its new end, of this many bytes.
    Fetch(&'a str, u64),
    Chmod(&'a str),
    Rename(&'a str, &'a str),
    Delete(&'a str),
}

#[derive(Default, PartialEq)]
struct Totals {
    files: u64,
    bytes: u64,
    directories: u64,
    modes: u64,
    renamed: u64,
    deleted: u64,
}

pub struct Report {
    dry_run: bool,
    totals: Totals,
    failed: Hints,
    warned: HashSet<String>,
    progress: ProgressBar,
}

impl Report {
    pub fn new(dry_run: bool) -> Self {
        Self {
            dry_run,
            totals: Totals::default(),
            failed: Hints::default(),
            warned: HashSet::new(),
            progress: ProgressBar::hidden(),
        }
    }

    pub fn did(&mut self, action: Action) {
        match action {
            Action::Mkdir(_) => self.totals.directories += 1,
            Action::Fetch(_, bytes) => {
                self.totals.files += 1;
                self.totals.bytes = self.totals.bytes.saturating_add(bytes);
            }
            Action::Chmod(_) => self.totals.modes += 1,
            Action::Rename(..) => self.totals.renamed += 1,
            Action::Delete(_) => self.totals.deleted += 1,
        }
        if self.dry_run {
            print(action);
        }
    }

    pub fn failed(&mut self, path: &str, cause: impl Display) {
        self.failed.add(path, Hint::DEEP);
        self.warn(format!("cannot mirror {path:?}: {cause}"));
    }

    pub fn kept(&mut self, path: &str) {
        self.warn(format!(
            "kept {path:?}: it is or holds something that the mirror did not make"
        ));
    }

    pub fn warn(&mut self, message: String) {
        if self.warned.len() >= REMEMBERED_WARNINGS {
            self.warned.clear();
        }
        if !self.warned.contains(&message) {
            // The mirror goes on when its terminal has gone.
            self.progress
                .suspend(|| _ = writeln!(std::io::stderr(), "{message}"));
            self.warned.insert(message);
        }
    }

    /// The paths that have failed since the last call.
    pub fn take_failed(&mut self) -> Hints {
        std::mem::take(&mut self.failed)
    }

    /// Shows a bar for a copy of this many bytes, if stderr is a terminal.
    pub fn start_progress(&mut self, bytes: u64) -> ProgressBar {
        let template = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta} left";
        let style = ProgressStyle::with_template(template);
        self.progress = ProgressBar::new(bytes)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        self.progress.clone()
    }

    /// Prints what was done since the last call; if that is nothing, only when `always` is set.
    pub fn summarise(&mut self, always: bool) {
        let totals = std::mem::take(&mut self.totals);
        if !self.dry_run && (always || totals != Totals::default()) {
            print(totals);
        }
    }
}

/// A closed output is no reason to stop mirroring.
fn print(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

impl Display for Action<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mkdir(path) => write!(out, "mkdir {path:?}"),
            Self::Fetch(path, _) => write!(out, "fetch {path:?}"),
            Self::Chmod(path) => write!(out, "chmod {path:?}"),
            Self::Rename(from, to) => write!(out, "rename {from:?} -> {to:?}"),
            Self::Delete(path) => write!(out, "delete {path:?}"),
        }
    }
}

impl Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            files,
            bytes,
            directories,
            modes,
            renamed,
            deleted,
        } = self;
        write!(
            out,
            "fetch {files} ({bytes} bytes), mkdir {directories}, chmod {modes}, \
             rename {renamed}, delete {deleted}"
        )
    }
}
