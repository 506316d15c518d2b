//! Asks the driver about a caller's buffer, before a kernel is given its address.

use cudarc::driver::sys::CUpointer_attribute::{
    CU_POINTER_ATTRIBUTE_CONTEXT as CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as DEVICE,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE as SIZE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as START,
};
use cudarc::driver::{result, sys};
use repsim_core::{Dtype, Error, Result};

use crate::error::During;
use crate::libraries;

/// Checks that `len` values from `address` lie, aligned, in one allocation that the current context can read.
pub fn check_buffer(address: u64, len: usize, dtype: Dtype) -> Result<()> {
    libraries::load()?;
    let Some(current) = result::ctx::get_current().during("find the current context")? else {
        return Err(Error::input("no CUDA context is current on this thread"));
    };
    let mut device = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuCtxGetDevice(&mut device) }.during("find the current device")?;
    let ask = |attribute| {
        let mut value = 0u64;
        // SAFETY: none of these attributes is longer than the value, and the address is only looked up.
        let status = unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), attribute, address) };
        status
            .result()
            .map(|()| value)
            .map_err(|_| Error::input("a buffer is not live CUDA memory"))
    };
    // Memory from a pool belongs to its device, and has no context.
    let owner = ask(CONTEXT)?;
    let ordinal = ask(DEVICE)? as i32;
    if ![0, current.addr() as u64].contains(&owner) || result::device::get(ordinal) != Ok(device) {
        return Err(Error::input(
            "a buffer belongs to another CUDA context than the one that would read it",
        ));
    }
    let room = ask(START)?.saturating_add(ask(SIZE)?).saturating_sub(address);
    if room / (dtype.bytes() as u64) < len as u64 || !address.is_multiple_of(dtype.bytes() as u64) {
        return Err(Error::input(format!(
            "a buffer does not hold {len} aligned values"
        )));
    }
    Ok(())
}
