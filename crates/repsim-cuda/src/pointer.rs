//! Asks the driver about a caller's buffer, before a kernel is given its address.

use cudarc::driver::sys::CUpointer_attribute::{
    CU_POINTER_ATTRIBUTE_CONTEXT as CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as DEVICE,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE as SIZE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as START,
};
use cudarc::driver::{result, sys};
use repsim_core::{Dtype, Error, Result};

use crate::error::OrCouldNot;
use crate::libraries;

/// Checks that `len` values from `address` lie, aligned, in one allocation that the current context can read.
pub fn check_buffer(address: u64, len: usize, dtype: Dtype) -> Result<()> {
    libraries::load()?;
    let Some(current) = result::ctx::get_current().or_could_not("find the current context")? else {
        return Err(Error::input("no CUDA context is current on this thread"));
    };
    let mut device = 0;
    // SAFETY: the call writes one integer.
    unsafe { sys::cuCtxGetDevice(&mut device) }.or_could_not("find the current device")?;

    // Memory from a pool belongs to its device, and its context is null.
    let owning_context = attribute_of(address, CONTEXT)?;
    let ordinal = attribute_of(address, DEVICE)? as i32;
    let suits_context = owning_context == 0 || owning_context == current.addr() as u64;
    if !suits_context || result::device::get(ordinal) != Ok(device) {
        return Err(Error::input(
            "a buffer belongs to another CUDA context than the one that would read it",
        ));
    }

    let allocation_end = attribute_of(address, START)?.saturating_add(attribute_of(address, SIZE)?);
    let value_bytes = dtype.bytes() as u64;
    let values_to_end = allocation_end.saturating_sub(address) / value_bytes;
    if values_to_end < len as u64 || !address.is_multiple_of(value_bytes) {
        return Err(Error::input(format!(
            "a buffer does not hold {len} aligned values"
        )));
    }
    Ok(())
}

/// What the driver knows of the allocation that `address` lies in.
fn attribute_of(address: u64, attribute: sys::CUpointer_attribute) -> Result<u64> {
    let mut value = 0u64;
    // SAFETY: no attribute that this file asks for takes more than 8 bytes, and the address is only looked up.
    let status = unsafe { sys::cuPointerGetAttribute((&raw mut value).cast(), attribute, address) };
    match status.result() {
        Ok(()) => Ok(value),
        Err(_) => Err(Error::input("a buffer is not live CUDA memory")),
    }
}
