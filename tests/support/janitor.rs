//! Cleanup that also happens when the test process is killed, or its owner is a static.

use super::apart::Tethered;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Runs a script when dropped, when this process ends or when the time is up, whichever is first.
pub struct Janitor(Tethered);

impl Janitor {
    pub fn new(limit: Duration, script: &str, args: &[&OsStr]) -> Janitor {
        let script = format!("read -r -t {} _; {script}", limit.as_secs());
        let mut command = Command::new("bash");
        command.args(["-c", &script, "janitor"]).args(args);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command.current_dir("/").process_group(0);
        Janitor(Tethered::spawn(command))
    }

    /// Makes sure that the script never runs.
    pub fn dismiss(&mut self) {
        self.0.kill();
    }
}
