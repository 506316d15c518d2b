use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ndarray::{Array2, ArrayD, ArrayView, Dimension};
use repsim::{Device, Element, Measure, Options, Precision, Run, Score, ZooBuilder};
use repsim_core::Source;
pub use repsim_parity::synthetic::{noise, related};
pub use repsim_parity::{score_tolerance, worst};
use tempfile::TempDir;

/// Runs each function, which takes a device, once on the CPU and once on CUDA.
macro_rules! on_every_device {
    ($($test:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $test() {
                super::$test(repsim::Device::Cpu)
            })*
        }
        mod cuda {
            $(#[test]
            #[ignore = "needs CUDA or its emulator: run scripts/test"]
            fn $test() {
                super::$test(repsim::Device::Cuda)
            })*
        }
    };
}

#[track_caller]
pub fn assert_within(errors: impl IntoIterator<Item = f64>, tolerance: f64, what: impl std::fmt::Display) {
    let error = worst(errors);
    assert!(
        error <= tolerance,
        "{what}: off by {error:e}, beyond {tolerance:e}"
    );
}

/// The measures that have intervals.
pub fn resampled_measures() -> impl Iterator<Item = Measure> {
    Measure::all().filter(|measure| measure.about().intervals.is_some())
}

/// The part of a memory budget that is set aside for the program itself.
pub const ALLOWANCE_MIB: u64 = repsim_io::PROCESS_BYTES >> 20;

/// The flag for a budget that leaves so much for the work.
pub fn memory_with_room(room_mib: u64) -> String {
    format!("--memory {}MiB", ALLOWANCE_MIB + room_mib)
}

pub fn options(device: Device, precision: Precision) -> Options {
    Options::new().device(device).precision(precision)
}

pub fn compare<A: Element, B: Element>(
    x: &Array2<A>,
    y: &Array2<B>,
    measure: Measure,
    options: &Options,
) -> f64 {
    repsim::compare(x.view(), y.view(), measure, options)
        .unwrap()
        .value
}

/// Scores one pair of arrays under the options of reading that `reading` has. The layers are named `x` and `y`.
pub fn compare_as_read<'a>(
    reading: ZooBuilder<'a>,
    x: impl Into<repsim::Activations<'a>>,
    y: impl Into<repsim::Activations<'a>>,
    measure: Measure,
    options: &Options,
) -> Score {
    let zoo = reading
        .array("", "x", x)
        .against_array("", "y", y)
        .open()
        .unwrap();
    let run = Run::new(&zoo).measures([measure]).options(options.clone());
    run.score().unwrap().scores(measure).unwrap().get(0, 0).unwrap()
}

/// A zoo whose second side holds precomputed RDMs.
pub fn against_rdms<'a>() -> ZooBuilder<'a> {
    repsim::Zoo::builder().rdm(repsim::RdmSide::Against)
}

/// A zoo whose rows are declared to be independent stimuli.
pub fn independent_rows<'a>() -> ZooBuilder<'a> {
    repsim::Zoo::builder().independent(true)
}

pub fn single(x: &Array2<f64>) -> Array2<f32> {
    x.mapv(|value| value as f32)
}

/// A random orthogonal matrix.
pub fn rotation(seed: u64, size: usize) -> Array2<f64> {
    repsim_linalg::unitary_factor(noise(seed, size, size).view()).unwrap()
}

/// A text with one label on each line.
pub fn lines(labels: impl IntoIterator<Item: ToString>) -> String {
    labels.into_iter().map(|label| label.to_string() + "\n").collect()
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Reads `FILE` or `FILE:TENSOR`.
pub fn read(spec: &Path) -> ArrayD<f64> {
    let tensor = repsim_io::open_one(spec).unwrap();
    ArrayD::from_shape_vec(tensor.shape(), tensor.read_f64(0..tensor.samples()).unwrap()).unwrap()
}

pub fn read_layer(spec: &Path) -> Array2<f64> {
    let array = read(spec);
    let shape = (array.shape()[0], array.len() / array.shape()[0]);
    array.into_shape_with_order(shape).unwrap()
}

pub fn npy<A: Element, D: Dimension>(array: ArrayView<A, D>) -> Vec<u8> {
    let values: Vec<A> = array.iter().copied().collect();
    [
        &repsim_io::npy::header(size_of::<A>(), array.shape()),
        bytemuck::cast_slice(&values),
    ]
    .concat()
}

/// Each tensor is its name, dtype, shape and bytes.
pub fn safetensors(tensors: &[(&str, &str, &[usize], &[u8])]) -> Vec<u8> {
    let mut header = serde_json::Map::new();
    let mut data = Vec::new();
    for (name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header.insert(
            name.to_string(),
            serde_json::json!({"dtype": dtype, "shape": shape, "data_offsets": offsets}),
        );
        data.extend_from_slice(bytes);
    }
    let header = serde_json::to_vec(&header).unwrap();
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

pub const BUILT: &str = env!("CARGO_BIN_EXE_repsim");

/// A folder to run the command in.
pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code(),
            stdout,
            stderr,
        }
    }

    /// Asserts the exit code, and that standard error has each of `words`.
    #[track_caller]
    pub fn expect(self, code: i32, words: &[&str]) -> Self {
        assert!(
            self.code == Some(code) && words.iter().all(|word| self.stderr.contains(word)),
            "wanted {code} and {words:?}: {self:#?}"
        );
        self
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With related layers in `zoo/net/layer.N.npy`.
    pub fn with_zoo(samples: usize, widths: &[usize]) -> Self {
        let sandbox = Self::new();
        for (index, layer) in related(1, samples, widths).iter().enumerate() {
            sandbox.write(&format!("zoo/net/layer.{index}.npy"), npy(single(layer).view()));
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn matrix(&self, name: &str) -> Array2<f64> {
        read_layer(&self.path(name))
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// The bytes of a result folder's matrices.
    pub fn bits(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let names = self
            .list(folder)
            .into_iter()
            .filter(|name| name.ends_with(".npy"));
        let bits: BTreeMap<_, _> = names
            .map(|name| (name.clone(), std::fs::read(self.path(folder).join(name)).unwrap()))
            .collect();
        assert!(!bits.is_empty(), "{folder} has no results");
        bits
    }

    /// `repsim` with the words of `line`, split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        self.command_of(Path::new(BUILT), line)
    }

    pub fn command_of(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(shlex::split(line).unwrap())
            .current_dir(self.0.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn start(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(self.start(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Outcome {
        self.run(line).expect(0, &[])
    }
}

/// Waits for something that must happen. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(mut happened: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(300), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: it only sends a signal, to a child that has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}
