//! What outlives a back end. A test that measures the whole GPU starts itself again in a process of its own.

use repsim_core::Precision;
use repsim_core::backend::{Purpose, StackOps};
use repsim_cuda::cudarc::driver::CudaContext;

use crate::fixtures::*;

#[test]
#[ignore = "needs the CUDA emulator: run scripts/test"]
fn kept_memory_counts_as_free() {
    if std::env::var_os("REPSIM_TEST_ALONE").is_none() {
        passed(child("kept_memory::kept_memory_counts_as_free").env("REPSIM_TEST_ALONE", "1"));
        return;
    }
    let free = repsim_cuda::free_memory(0).unwrap();
    let unclaimed = || CudaContext::new(0).unwrap().mem_get_info().unwrap().0 as u64;
    for precision in [Precision::F32, Precision::F16] {
        let cuda = roomy(precision);
        assert_eq!(cuda.available(), free);
        drop(cuda.stack(1, 1 << 20, Purpose::Output).unwrap());
        drop(cuda);
        assert_eq!(unclaimed(), free - (4 << 20));
        assert_eq!(repsim_cuda::free_memory(0).unwrap(), free);
    }
    repsim_cuda::release_memory().unwrap();
    assert_eq!(unclaimed(), free);
}
