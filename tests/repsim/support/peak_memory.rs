//! Measures the command's peak resident memory, through Linux's `/proc`.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use repsim::Measure;
use tempfile::TempDir;

use super::memory_budget::memory_with_room;
use super::sandbox::{Outcome, REPSIM_BINARY, Sandbox};

/// The peak of a run that goes through every measure's code with hardly any data. This peak grows with the program,
/// so the tests count only the memory above it as a run's work.
pub static PROGRAM_MIB: LazyLock<u64> = LazyLock::new(|| {
    let names: Vec<String> = Measure::all().map(|measure| measure.to_string()).collect();
    let line = format!(
        "score zoo -m {} --device cpu --threads 2 --out out",
        names.join(",")
    );
    Sandbox::with_zoo(40, &[5, 6]).peak_mib(&line)
});

impl Sandbox {
    /// Runs to success under a budget that leaves `room_mib` for the work, and checks that the work takes no more.
    #[track_caller]
    pub fn assert_works_within(&self, room_mib: u64, line: &str) {
        let peak_mib = self.peak_mib(&format!("{line} {}", memory_with_room(room_mib)));
        let work_mib = peak_mib.saturating_sub(*PROGRAM_MIB);
        assert!(
            work_mib <= room_mib,
            "{line}: the work took {work_mib} MiB of {room_mib}"
        );
    }

    /// Runs to success, and gives the peak resident memory in MiB, mapped pages included.
    ///
    /// The peak is polled, because the figure from `wait4` would include the memory of the test process.
    pub fn peak_mib(&self, line: &str) -> u64 {
        let folder = TempDir::new().unwrap();
        let program = copy_page_by_page(folder.path());
        let mut child = self
            .command_of(&program, line)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();

        let mut peak_kib = 0;
        while child.try_wait().unwrap().is_none() {
            if let Some(kib) = peak_kib_so_far(&child) {
                peak_kib = kib;
            }
            std::thread::sleep(Duration::from_millis(1));
        }

        Outcome::of(child).expect(0, &[]);
        assert!(peak_kib > 0);
        peak_kib.div_ceil(1024)
    }
}

/// The child's peak resident memory until now, or `None` if the child has not yet become `repsim` or has ended.
fn peak_kib_so_far(child: &Child) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    if !status.starts_with("Name:\trepsim\n") {
        return None;
    }
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    peak.trim().strip_suffix(" kB")?.parse().ok()
}

/// Copies the command into `folder`. Linux maps up to 3 MiB more of a file that was just written in large pieces, as by
/// the linker, so the original's peak would depend on the state of the page cache.
fn copy_page_by_page(folder: &Path) -> PathBuf {
    let copy = folder.join("repsim");
    // If this process wrote the copy, another test's child could inherit the open file, and the copy could not be run.
    let script = r#"dd bs=4096 status=none if="$0" of="$1" && chmod +x "$1""#;
    let status = Command::new("sh")
        .args(["-c", script, REPSIM_BINARY])
        .arg(&copy)
        .status()
        .unwrap();
    assert!(status.success());
    copy
}
