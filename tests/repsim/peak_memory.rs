//! Holds a run's peak resident memory to its budget, which has two parts: an allowance for the program, and room for the work.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use repsim::Measure;
use tempfile::TempDir;

use crate::harness::*;

/// The peak of a run that goes through every measure's code with hardly any data. It grows with the program, so the tests
/// count a run's work from here.
pub static PROGRAM_MIB: LazyLock<u64> = LazyLock::new(|| {
    let measures = Vec::from_iter(Measure::all().map(|measure| measure.to_string())).join(",");
    Sandbox::with_zoo(40, &[5, 6]).peak_mib(&format!(
        "score zoo -m {measures} --device cpu --threads 2 --out out"
    ))
});

#[test]
fn the_program_fits_its_allowance() {
    let program_mib = *PROGRAM_MIB;
    assert!(
        program_mib <= ALLOWANCE_MIB,
        "the program takes {program_mib} MiB, which is over PROCESS_BYTES"
    );
}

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

    /// Runs to success, and gives the peak resident memory in MiB, mapped pages included. The figure
    /// from `wait4` would include this process's own.
    pub fn peak_mib(&self, line: &str) -> u64 {
        let folder = TempDir::new().unwrap();
        let mut child = self
            .command_of(&copy_page_by_page(folder.path()), line)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut peak = 0;
        while child.try_wait().unwrap().is_none() {
            let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let kib = status.lines().find_map(|line| {
                line.strip_prefix("VmHWM:")?
                    .trim()
                    .strip_suffix(" kB")?
                    .parse::<u64>()
                    .ok()
            });
            peak = kib
                .filter(|_| status.starts_with("Name:\trepsim\n"))
                .unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(1));
        }
        Outcome::of(child).expect(0, &[]);
        assert!(peak > 0);
        peak.div_ceil(1024)
    }
}

/// A copy of the command. Linux maps up to 3 MiB more of a file that was just written in large pieces, as by the linker,
/// and a peak would then depend on the state of the page cache.
fn copy_page_by_page(folder: &Path) -> PathBuf {
    let copy = folder.join("repsim");
    // If this process wrote the copy, another test's child could inherit it open, and it could then not be run.
    let script = r#"dd bs=4096 status=none if="$0" of="$1" && chmod +x "$1""#;
    assert!(
        Command::new("sh")
            .args(["-c", script, BUILT])
            .arg(&copy)
            .status()
            .unwrap()
            .success()
    );
    copy
}
