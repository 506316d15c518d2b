//! The memory pool of each GPU, which keeps what one call has freed for the next.

use std::ptr;
use std::sync::{Arc, Mutex};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUmemPool_attribute::{
    self, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD as RELEASE_THRESHOLD,
    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as RESERVED, CU_MEMPOOL_ATTR_USED_MEM_CURRENT as USED,
};
use cudarc::driver::sys::{self, CUmemoryPool};
use repsim_core::Result;

use crate::error::{OrCouldNot, lock};
use crate::libraries;

/// The pools of primary contexts. A pool in a caller's own context is not kept, since it would keep that context alive.
static KEPT: Mutex<Vec<Arc<Pool>>> = Mutex::new(Vec::new());

/// A pool of the stream-ordered allocator. The GPU's default pool would not do: it gives its memory back at every
/// synchronisation, and its settings are shared with other libraries.
pub(crate) struct Pool {
    context: Arc<CudaContext>,
    pub handle: CUmemoryPool,
}

// SAFETY: the driver lets any thread use a pool.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    /// The pool that all back ends of a context share, or `None` if the GPU has no stream-ordered allocator.
    pub fn shared(context: &Arc<CudaContext>) -> Result<Option<Arc<Self>>> {
        if !context.has_async_alloc() {
            return Ok(None);
        }
        let mut kept = lock(&KEPT);
        if let Some(pool) = kept.iter().find(|pool| pool.context == *context) {
            return Ok(Some(pool.clone()));
        }
        let pool = Arc::new(Self::new(context)?);
        if context.is_primary() {
            kept.push(pool.clone());
        }
        Ok(Some(pool))
    }

    fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let properties = sys::CUmemPoolProps {
            // In a pool's properties, "pinned" means memory that stays at `location`: here, on the GPU.
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: context.ordinal() as i32,
            },
            // SAFETY: zero is a valid value of every field, and is the default of those that are not set above.
            ..unsafe { std::mem::zeroed() }
        };
        context.bind_to_thread().or_could_not("enter its context")?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointers are to live values.
        unsafe { sys::cuMemPoolCreate(&mut handle, &properties) }.or_could_not("make a memory pool")?;
        let pool = Self {
            context: context.clone(),
            handle,
        };
        let mut bytes_to_keep = u64::MAX;
        // SAFETY: the pool is live, and the threshold is a 64-bit attribute.
        unsafe { sys::cuMemPoolSetAttribute(handle, RELEASE_THRESHOLD, (&raw mut bytes_to_keep).cast()) }
            .or_could_not("set up its memory pool")?;
        Ok(pool)
    }

    /// The bytes that the pool holds and no buffer uses.
    fn idle_bytes(&self) -> Result<usize> {
        Ok(self.bytes(RESERVED)?.saturating_sub(self.bytes(USED)?))
    }

    fn bytes(&self, attribute: CUmemPool_attribute) -> Result<usize> {
        let mut bytes = 0u64;
        // SAFETY: the pool is live, and its sizes are 64-bit attributes.
        unsafe { sys::cuMemPoolGetAttribute(self.handle, attribute, (&raw mut bytes).cast()) }
            .or_could_not("measure its memory pool")?;
        Ok(bytes as usize)
    }

    /// Gives the idle bytes of every kept pool back to its GPU.
    pub fn trim_all() -> Result<()> {
        let kept = lock(&KEPT).clone();
        for pool in &kept {
            // The driver can trim only frees that have completed.
            pool.context.synchronize().or_could_not("finish its work")?;
            // SAFETY: the pool is live, and the driver leaves the memory that is in use.
            unsafe { sys::cuMemPoolTrimTo(pool.handle, 0) }.or_could_not("give its memory back")?;
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.context.synchronize().is_ok() {
            // SAFETY: every buffer holds the pool, so none is left.
            unsafe { sys::cuMemPoolDestroy(self.handle) };
        }
    }
}

/// A GPU's memory, in bytes.
pub struct Memory {
    /// What a new call could take. It includes the idle memory of repsim's pool, so that earlier calls change no plan.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

/// Measures the memory of a context's GPU, and makes that context current.
pub fn memory_of(context: &CudaContext) -> Result<Memory> {
    libraries::load()?;
    let (free_in_driver, total) = context.mem_get_info().or_could_not("read its free memory")?;
    let pool = lock(&KEPT)
        .iter()
        .find(|pool| pool.context.ordinal() == context.ordinal())
        .cloned();
    let idle = match pool {
        Some(pool) => pool.idle_bytes()?,
        None => 0,
    };
    Ok(Memory {
        free: total.min(free_in_driver + idle),
        total,
    })
}
