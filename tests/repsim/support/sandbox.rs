//! A temporary folder in which a test writes inputs, runs the command, and reads what the command wrote.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use ndarray::Array2;
use tempfile::TempDir;

use super::file_contents::npy;
use super::reading::read_layer;
use super::seeded_data::{related, single};

/// The path of the `repsim` command that Cargo has built.
pub const REPSIM_BINARY: &str = env!("CARGO_BIN_EXE_repsim");

/// A folder to run the command in, which is removed when dropped. Its methods take names relative to that folder.
pub struct Sandbox {
    folder: TempDir,
}

impl Sandbox {
    /// An empty sandbox.
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
        }
    }

    /// A sandbox with a related layer of each width, in `zoo/net/layer.N.npy`.
    pub fn with_zoo(samples: usize, widths: &[usize]) -> Self {
        let sandbox = Self::new();
        for (index, layer) in related(1, samples, widths).iter().enumerate() {
            sandbox.write(&format!("zoo/net/layer.{index}.npy"), npy(single(layer).view()));
        }
        sandbox
    }

    /// The full path of a file or folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and creates the folders above it.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// Reads a text file.
    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Reads an array as a matrix.
    pub fn matrix(&self, name: &str) -> Array2<f64> {
        read_layer(&self.path(name))
    }

    /// The names in a folder, sorted. A missing folder has none.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let Ok(entries) = self.path(folder).read_dir() else {
            return Vec::new();
        };
        let mut names = Vec::new();
        for entry in entries.flatten() {
            names.push(entry.file_name().into_string().unwrap());
        }
        names.sort();
        names
    }

    /// The bytes of each `.npy` file in a result folder, by the file's name.
    pub fn bits(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::new();
        for name in self.list(folder) {
            if name.ends_with(".npy") {
                let bytes = std::fs::read(self.path(folder).join(&name)).unwrap();
                files.insert(name, bytes);
            }
        }
        assert!(!files.is_empty(), "{folder} has no results");
        files
    }

    /// `repsim` with the words of `line` as its arguments, split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        self.command_of(Path::new(REPSIM_BINARY), line)
    }

    /// Any program with the words of `line`, set to run in the sandbox with its output captured.
    pub fn command_of(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(shlex::split(line).unwrap())
            .current_dir(self.folder.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Starts `repsim`, and does not wait for it.
    pub fn start(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    /// Runs `repsim` to its end, whether it succeeds or not.
    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(self.start(line))
    }

    /// Runs `repsim`, and asserts that it succeeds.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Outcome {
        self.run(line).expect(0, &[])
    }
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Waits for a command to end.
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts the exit code, and that standard error has each of `words`.
    #[track_caller]
    pub fn expect(self, code: i32, words: &[&str]) -> Self {
        let has_words = words.iter().all(|word| self.stderr.contains(word));
        assert!(
            self.code == Some(code) && has_words,
            "wanted {code} and {words:?}: {self:#?}"
        );
        self
    }
}
