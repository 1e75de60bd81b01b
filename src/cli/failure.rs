//! Why a command failed, and the exit status that mount(8) would give for it.

use std::fmt::Display;

#[derive(Clone, Copy, Debug)]
pub enum Status {
    /// A wrong command line. Also any failure of a command that mounts nothing.
    Invocation = 1,
    /// The host refused a process, a thread or a descriptor.
    System = 2,
    /// The daemon died before it could say why.
    Bug = 4,
    Interrupted = 8,
    MountFailed = 32,
}

#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

impl Status {
    pub fn because(self, reason: impl Display) -> Failure {
        Failure {
            status: self,
            message: reason.to_string(),
        }
    }
}

pub trait OrExit<T> {
    fn or_exit(self, status: Status) -> Result<T, Failure>;
}

impl<T, E: Display> OrExit<T> for Result<T, E> {
    fn or_exit(self, status: Status) -> Result<T, Failure> {
        self.map_err(|error| status.because(error))
    }
}
