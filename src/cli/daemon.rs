//! Goes to the background, while the command that was typed waits to learn how the mount went.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::RawFd;
use std::process;

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Pid};

use super::failure::{Failure, Status};

/// The daemon's end of the line to the waiting command.
pub struct Parent {
    pipe: PipeWriter,
    null: File,
}

/// Returns in the daemon, which shares the command's stderr until it releases it. The command
/// itself exits here: with 0 on release, else with the daemon's own status.
///
/// # Safety
/// The process must have one thread, and nothing in it may own a descriptor above 2.
pub unsafe fn detach() -> Result<Parent, Failure> {
    let failed = |error| Status::System.because(format!("cannot start the daemon: {error}"));
    // SAFETY: the caller vouches that no descriptor has an owner.
    unsafe { close_inherited() }.map_err(failed)?;
    let null = File::options().read(true).write(true).open("/dev/null");
    let null = null.map_err(failed)?;
    let (reader, pipe) = io::pipe().map_err(failed)?;
    // SAFETY: with one thread, the child inherits no lock that is held.
    match unsafe { unistd::fork() }.map_err(|errno| failed(errno.into()))? {
        ForkResult::Child => Ok(Parent { pipe, null }),
        ForkResult::Parent { child } => {
            drop(pipe);
            process::exit(await_verdict(reader, child)?)
        }
    }
}

/// A descriptor kept for months would hold its pipe open, its lock taken or its disk busy.
unsafe fn close_inherited() -> io::Result<()> {
    let open: Vec<RawFd> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing owns it. The listing's own is closed already, which is harmless.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn await_verdict(mut pipe: PipeReader, daemon: Pid) -> Result<i32, Failure> {
    if pipe.read_exact(&mut [0]).is_ok() {
        return Ok(0);
    }
    match waitpid(daemon, None) {
        // It has said why.
        Ok(WaitStatus::Exited(_, status @ 1..=32)) => Ok(status),
        Ok(WaitStatus::Signaled(_, Signal::SIGINT | Signal::SIGTERM, _)) => {
            Err(Status::Interrupted.because("interrupted before the mount was ready"))
        }
        Ok(WaitStatus::Signaled(_, signal, _)) => {
            Err(Status::Bug.because(format!("the daemon died of {signal} while mounting")))
        }
        _ => Err(Status::Bug.because("the daemon ended while mounting; run with -f to see why")),
    }
}

impl Parent {
    /// Lets go of the terminal and the working directory, and has the command exit with 0.
    pub fn release(mut self) {
        // No earlier: autofs lets only the automounter's process group touch a mount point that
        // is being mounted, and would keep us waiting for ourselves.
        let detached = unistd::setsid()
            .and_then(|_| unistd::chdir("/"))
            .and_then(|()| unistd::dup2_stdin(&self.null))
            .and_then(|()| unistd::dup2_stdout(&self.null))
            .and_then(|()| unistd::dup2_stderr(&self.null));
        if let Err(errno) = detached {
            tracing::warn!("cannot detach from the terminal: {errno}");
        }
        // If the command was killed meanwhile, the mount is good all the same.
        let _ = self.pipe.write_all(&[0]);
    }
}
