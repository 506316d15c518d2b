//! Compiles the kernels with NVRTC, and keeps the result on disk.

use std::ffi::{CString, c_char};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use repsim_core::{Error, Precision, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::DeviceInfo;
use crate::error::OrCouldNot;
use crate::libraries::{self, Nvrtc};

/// What to compile to. The number is an architecture, such as 90 for compute capability 9.0.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// Machine code, which also loads under a driver that is older than NVRTC.
    Cubin(i32),
    /// Text that ends in a zero byte, which the driver compiles.
    Ptx(i32),
}

/// Joins named files into one source whose diagnostics name them.
pub fn join(files: &[(&str, &str)]) -> String {
    files
        .iter()
        .map(|(name, text)| format!("#line 1 \"{name}\"\n{text}"))
        .collect()
}

fn options(precision: Precision, target: Target) -> Vec<String> {
    let architecture = match target {
        Target::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
        Target::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
    };
    vec![
        architecture,
        format!("-DBITS={}", 8 * precision.narrow_bytes()),
        "--std=c++17".to_owned(),
        // The compiler may not fuse a multiply with an add, so an expression rounds alike in every kernel and in every
        // unrolled copy of a loop.
        "--fmad=false".to_owned(),
        // Subnormals are not flushed to zero, since the sort keys of cosine distances may be that small.
        "--ftz=false".to_owned(),
    ]
}

/// A source that has been handed to NVRTC.
struct Program {
    nvrtc: &'static Nvrtc,
    handle: nvrtcProgram,
}

impl Program {
    fn new(nvrtc: &'static Nvrtc, source: &str) -> Result<Self> {
        let source = CString::new(source).map_err(Error::device)?;
        let name = c"repsim.cu".as_ptr();
        let mut handle = ptr::null_mut();
        // SAFETY: both strings end in zero, and there are no headers.
        unsafe {
            (nvrtc.functions.nvrtcCreateProgram)(
                &mut handle,
                source.as_ptr(),
                name,
                0,
                ptr::null(),
                ptr::null(),
            )
        }
        .or_could_not("take the kernels")?;
        Ok(Self { nvrtc, handle })
    }

    /// Reads one of the program's outputs, given the pair of NVRTC functions for it.
    fn output(
        &self,
        size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is live, and this writes one integer.
        unsafe { size(self.handle, &mut len) }.or_could_not("measure its output")?;
        let mut bytes = vec![0u8; len];
        // SAFETY: `bytes` has the size that NVRTC asked for.
        unsafe { get(self.handle, bytes.as_mut_ptr().cast()) }.or_could_not("hand over its output")?;
        Ok(bytes)
    }

    fn log(&self) -> Result<String> {
        let functions = &self.nvrtc.functions;
        let bytes = self.output(functions.nvrtcGetProgramLogSize, functions.nvrtcGetProgramLog)?;
        Ok(String::from_utf8_lossy(&bytes)
            .trim_end_matches(['\0', '\n'])
            .to_owned())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { (self.nvrtc.functions.nvrtcDestroyProgram)(&mut self.handle) };
    }
}

/// NVRTC's output for one source.
#[derive(Debug)]
pub struct Compiled {
    /// What the driver loads.
    pub image: Vec<u8>,
    /// The compiler's warnings and reports.
    pub log: String,
}

/// Compiles one variant of `source`, with `extra` options after the usual ones.
pub fn compile(source: &str, precision: Precision, target: Target, extra: &[&str]) -> Result<Compiled> {
    let nvrtc = &libraries::load()?.nvrtc;
    let functions = &nvrtc.functions;
    let program = Program::new(nvrtc, source)?;

    let usual = options(precision, target);
    let mut c_options = Vec::new();
    for option in usual.iter().map(String::as_str).chain(extra.iter().copied()) {
        c_options.push(CString::new(option).map_err(Error::device)?);
    }
    let pointers = Vec::from_iter(c_options.iter().map(|option| option.as_ptr()));
    // SAFETY: the program is live, and the options are that many strings that end in zero.
    let status =
        unsafe { (functions.nvrtcCompileProgram)(program.handle, pointers.len() as i32, pointers.as_ptr()) };
    let log = program.log()?;
    if let Err(error) = status.or_could_not(format_args!("compile the {precision} kernels")) {
        return Err(Error::device(format!("{error}\n{log}")));
    }

    let image = match target {
        Target::Cubin(_) => program.output(functions.nvrtcGetCUBINSize, functions.nvrtcGetCUBIN),
        Target::Ptx(_) => program.output(functions.nvrtcGetPTXSize, functions.nvrtcGetPTX),
    }?;
    Ok(Compiled { image, log })
}

fn supported_architectures(nvrtc: &Nvrtc) -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: the call writes one integer.
    unsafe { (nvrtc.functions.nvrtcGetNumSupportedArchs)(&mut count) }
        .or_could_not("count its architectures")?;
    let mut known = vec![0; count as usize];
    // SAFETY: `known` has room for that count.
    unsafe { (nvrtc.functions.nvrtcGetSupportedArchs)(known.as_mut_ptr()) }
        .or_could_not("list its architectures")?;
    Ok(known)
}

/// A GPU whose architecture NVRTC does not know gets PTX for the newest earlier architecture that NVRTC knows.
fn choose_target((major, minor): (i32, i32), known: &[i32]) -> Result<Target> {
    let architecture = 10 * major + minor;
    let newest_usable = known
        .iter()
        .copied()
        .filter(|&number| number <= architecture)
        .max();
    match newest_usable {
        None => Err(Error::device(format!(
            "the GPU has compute capability {major}.{minor}, which this NVRTC has dropped: use that of CUDA 12"
        ))),
        Some(number) if number == architecture => Ok(Target::Cubin(architecture)),
        Some(number) => Ok(Target::Ptx(number)),
    }
}

/// The kernels for `device`, from the cache if they are in it.
pub(crate) fn image(device: &DeviceInfo, precision: Precision) -> Result<Vec<u8>> {
    let libraries = libraries::load()?;
    libraries.check_support(device.compute_capability)?;
    let target = choose_target(
        device.compute_capability,
        &supported_architectures(&libraries.nvrtc)?,
    )?;
    let source = join(repsim_kernels::FILES);
    let key = format!("{} {:?} {source}", device.nvrtc, options(precision, target));
    let file = cache_folder().map(|folder| folder.join(format!("{:032x}.kernels", xxh3_128(key.as_bytes()))));

    if let Some(image) = file.as_deref().and_then(read_cached) {
        return Ok(image);
    }
    let image = compile(&source, precision, target, &[])?.image;
    if let Some(file) = file {
        // A cache that cannot be written costs only the next compilation.
        let _ = write_cached(&file, &image);
    }
    Ok(image)
}

fn cache_folder() -> Option<PathBuf> {
    if let Some(folder) = path_variable("REPSIM_CACHE_DIR") {
        return Some(folder);
    }
    let user_cache = match path_variable("XDG_CACHE_HOME") {
        Some(folder) => folder,
        None => path_variable("HOME")?.join(".cache"),
    };
    Some(user_cache.join("repsim"))
}

/// The path in an environment variable, unless that is unset or empty.
fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// A cached file is the image's hash, then the image. The hash reveals a damaged file. The driver would not notice one,
/// since it trusts the size that an image states.
fn read_cached(file: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(file).ok()?;
    let (hash, image) = bytes.split_first_chunk()?;
    (u128::from_le_bytes(*hash) == xxh3_128(image)).then(|| image.to_vec())
}

/// The tasks of a job array share the folder, so the file is written under another name and renamed atomically.
fn write_cached(file: &Path, image: &[u8]) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&xxh3_128(image).to_le_bytes())?;
    draft.write_all(image)?;
    draft.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_follows_what_nvrtc_knows() {
        let target = |capability| choose_target(capability, &[75, 80, 90]).map_err(|error| error.to_string());
        assert!(matches!(target((8, 0)), Ok(Target::Cubin(80))));
        assert!(matches!(target((12, 0)), Ok(Target::Ptx(90))));
        assert!(target((7, 0)).unwrap_err().contains("CUDA 12"));
    }
}
