//! Runs one test body on every device.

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
