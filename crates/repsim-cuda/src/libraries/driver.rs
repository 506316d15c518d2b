//! Starts the NVIDIA driver. cudarc panics if the driver or one of its functions is missing, so both are checked first.

use std::env;

use cudarc::driver::result::device;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
};
use cudarc::driver::sys::{self, CUresult};
use repsim_core::{Error, Result};

use super::loader;
use crate::error::OrCouldNot;

const FILE: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

/// Every driver function that this crate calls, itself or through cudarc.
const SYMBOLS: &str = "cuInit cuDriverGetVersion cuGetErrorString cuDeviceGetCount cuDeviceGet \
    cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2 cuDevicePrimaryCtxRetain \
    cuDevicePrimaryCtxRelease_v2 cuCtxGetCurrent cuCtxSetCurrent cuCtxSynchronize cuStreamCreate \
    cuStreamSynchronize cuStreamDestroy_v2 cuEventCreate cuEventRecord cuEventSynchronize cuEventDestroy_v2 \
    cuModuleLoadData cuModuleGetFunction cuModuleUnload cuLaunchKernel cuMemGetInfo_v2 cuMemAlloc_v2 \
    cuMemFree_v2 cuMemPoolCreate cuMemPoolSetAttribute cuMemPoolGetAttribute cuMemPoolTrimTo cuMemPoolDestroy \
    cuMemAllocFromPoolAsync cuMemFreeAsync cuMemHostAlloc cuMemFreeHost cuMemsetD8Async cuMemcpyHtoDAsync_v2 \
    cuMemcpyDtoHAsync_v2 cuMemcpyDtoH_v2 cuMemcpyDtoDAsync_v2 cuMemAllocAsync cuStreamWaitEvent cuCtxGetDevice \
    cuPointerGetAttribute";

pub(super) struct Driver {
    /// The newest major version of CUDA that it runs.
    pub major: i32,
    /// How many GPUs it sees: at least one.
    pub gpus: usize,
}

pub(super) fn load() -> Result<Driver> {
    // This handle keeps the driver loaded until cudarc has a handle of its own.
    let _held = loader::open(FILE.as_ref()).map_err(|_| {
        Error::device(format!(
            "no NVIDIA driver: {FILE} is not on the loader's path. For a GPU, use a machine that has one (in a \
             container, pass it through)"
        ))
    })?;
    // SAFETY: the file is among those that cudarc tries, and loading it runs only NVIDIA's initialisers.
    let library = unsafe { sys::culib() };
    for name in SYMBOLS.split_whitespace() {
        // SAFETY: the symbol is only looked up, never used.
        unsafe { loader::symbol::<*const ()>(library, "the NVIDIA driver", name) }?;
    }

    let gpus = start()?;
    if gpus == 0 {
        let visible = env::var("CUDA_VISIBLE_DEVICES").map_or("unset".into(), |list| format!("'{list}'"));
        return Err(Error::device(format!(
            "no GPU: the NVIDIA driver sees none, and CUDA_VISIBLE_DEVICES is {visible}. Under Slurm, ask for one \
             with --gres=gpu:1"
        )));
    }

    let mut version = 0;
    // SAFETY: the call writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.or_could_not("read the driver's version")?;
    // The version is 1000·major + 10·minor.
    match version / 1000 {
        major @ 12.. => Ok(Driver { major, gpus }),
        major => Err(Error::device(format!(
            "the NVIDIA driver runs CUDA {major}: update it to CUDA 12 or later"
        ))),
    }
}

/// Starts the driver, and gives the number of GPUs.
fn start() -> Result<usize> {
    // SAFETY: it takes no pointer.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => Ok(0),
        CUresult::CUDA_ERROR_STUB_LIBRARY => Err(Error::device(
            "no NVIDIA driver: the libcuda.so on the loader's path is the toolkit's stub. Take its `stubs` \
             folder out of LD_LIBRARY_PATH",
        )),
        // This is the answer if another library, such as PyTorch, started the driver in the parent of a fork.
        status @ CUresult::CUDA_ERROR_NOT_INITIALIZED => Err(Error::device(format!(
            "the NVIDIA driver does not start ({status:?}). Either nvidia-smi fails too, or {FORKED}"
        ))),
        status => {
            status.or_could_not("start the NVIDIA driver (see whether nvidia-smi works)")?;
            Ok(device::get_count().or_could_not("count the GPUs")? as usize)
        }
    }
}

/// Part of the error in the child of a `fork`.
pub const FORKED: &str = "this process was forked from one that had started CUDA, and so cannot use a GPU. Fork before \
    the first GPU call, or start workers with `spawn`, as in multiprocessing.get_context(\"spawn\")";

/// A GPU's compute capability. The driver must have been loaded.
pub(crate) fn capability(ordinal: usize) -> Result<(i32, i32)> {
    let query = || {
        let handle = device::get(ordinal as i32)?;
        // SAFETY: the handle came from the driver.
        let major = unsafe { device::get_attribute(handle, MAJOR) }?;
        // SAFETY: as above.
        let minor = unsafe { device::get_attribute(handle, MINOR) }?;
        Ok((major, minor))
    };
    query().or_could_not(format_args!("describe cuda:{ordinal}"))
}
