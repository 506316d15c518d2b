//! The one type of error.

use std::fmt::Display;
use std::path::Path;

use crate::message::{as_method, spelled};

/// The result of anything in repsim that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who can mend an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or an input file is wrong.
    Input,
    /// A device is absent, or failed, or disagreed with the CPU.
    Device,
    /// Anything else, such as a full disk.
    Failure,
    /// The run was asked to stop, and saved its progress.
    Interrupted,
}

/// An error whose message names the subject and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.spelled(as_method))]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Its message, with each setting that it names written by `spell`. `spell` gets the setting's name, such as
    /// `gpu_memory`, and a value if the message has one. So a program can show its own flags.
    pub fn spelled(&self, spell: impl Fn(&str, Option<&str>) -> String) -> String {
        spelled(&self.message, &spell)
    }
}

#[doc(hidden)]
impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    /// Its message with the settings still marked as `⟦name⟧`, to be quoted in another message.
    pub fn marked(&self) -> &str {
        &self.message
    }

    pub fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub fn device(message: impl Display) -> Self {
        Self::new(ErrorKind::Device, message)
    }

    pub fn failure(message: impl Display) -> Self {
        Self::new(ErrorKind::Failure, message)
    }

    pub fn bad_file(path: &Path, cause: impl Display) -> Self {
        Self::input(cause).about(path.display())
    }

    /// The same error, with "subject: " before its message.
    pub fn about(self, subject: impl Display) -> Self {
        Self::new(self.kind, format_args!("{subject}: {}", self.message))
    }
}
