//! Cleanup that also happens when the test process is killed, or its owner is a static.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Runs a script when dropped, when this process ends or when the time is up, whichever is first.
pub struct Janitor(Child);

impl Janitor {
    pub fn new(limit: Duration, script: &str, args: &[&OsStr]) -> Janitor {
        let script = format!("read -r -t {} _; {script}", limit.as_secs());
        let child = Command::new("bash")
            .args(["-c", &script, "janitor"])
            .args(args)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Janitor(child.expect("bash starts"))
    }

    /// Makes sure that the script never runs.
    pub fn dismiss(&mut self) {
        let _ = self.0.kill();
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}
