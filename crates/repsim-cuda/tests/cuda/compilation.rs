//! The kernels under the real NVRTC.

use std::collections::BTreeMap;
use std::path::Path;

use repsim_core::Precision;
use repsim_cuda::inspect::{SIGNATURES, Target, compile, join};

/// The kernels that the emulator was built from.
fn source() -> String {
    let Some(folder) = std::env::var_os("REPSIM_EMULATOR_KERNELS") else {
        return join(repsim_kernels::FILES);
    };
    let mut source = String::new();
    for (name, _) in repsim_kernels::FILES {
        let text = std::fs::read_to_string(Path::new(&folder).join(name)).unwrap();
        source += &join(&[(name, &text)]);
    }
    source
}

/// Options that report each kernel's registers, and make a spill or any use of local memory an error.
const STRICT: [&str; 4] = [
    "--ptxas-options=--verbose",
    "--ptxas-options=--warn-on-spills",
    "--ptxas-options=--warn-on-local-memory-usage",
    "--ptxas-options=--warning-as-error",
];

/// Each kernel's registers, from the compiler's report.
fn registers(log: &str) -> BTreeMap<&str, u32> {
    let mut by_kernel = BTreeMap::new();
    for report in log.split("Compiling entry function '").skip(1) {
        let (kernel, _) = report.split_once('\'').unwrap();
        let (_, usage) = report.split_once("Used ").unwrap();
        let (count, _) = usage.split_once(' ').unwrap();
        by_kernel.insert(kernel, count.parse().unwrap());
    }
    by_kernel
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn every_variant_compiles_without_spills_and_with_lean_epilogues() {
    for precision in Precision::ALL {
        for architecture in [80, 90] {
            let compiled = compile(&source(), precision, Target::Cubin(architecture), &STRICT).unwrap();
            assert!(compiled.image.starts_with(b"\x7fELF"));
            let mut epilogues = registers(&compiled.log);
            epilogues.retain(|kernel, _| kernel.starts_with("epilogue_"));
            println!("sm_{architecture}: {epilogues:?}");
            assert!(
                epilogues.len() == 9 && epilogues.values().all(|&count| count <= 64),
                "{}",
                compiled.log
            );
        }
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn a_spill_is_refused() {
    let greedy = "extern \"C\" __global__ void __launch_bounds__(1024) reverse(volatile double* x) {
        double held[64];
        _Pragma(\"unroll\") for (int k = 0; k < 64; k++) held[k] = x[k];
        _Pragma(\"unroll\") for (int k = 0; k < 64; k++) x[k] = held[63 - k];
    }";
    let error = compile(greedy, Precision::F32, Target::Cubin(90), &STRICT).unwrap_err();
    assert!(error.to_string().contains("spill"), "{error}");
}

/// A parameter's type: `u64` from `u64 name`, or for a struct `b8[80]` from `align 8 .b8 name[80]`.
fn ptx_type(parameter: &str) -> String {
    match parameter.split(['[', ']']).nth(1) {
        Some(bytes) => format!("b8[{bytes}]"),
        None => parameter.split(' ').next().unwrap().to_owned(),
    }
}

/// The types of each kernel's parameters, by the kernel's name.
fn declared_parameters(ptx: &str) -> BTreeMap<&str, Vec<String>> {
    let mut by_kernel = BTreeMap::new();
    for entry in ptx.split(".entry ").skip(1) {
        let (name, rest) = entry.split_once('(').unwrap();
        let (parameters, _) = rest.split_once(')').unwrap();
        let types = parameters.split(".param .").skip(1).map(ptx_type);
        by_kernel.insert(name, types.collect());
    }
    by_kernel
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn launch_signatures_match_the_ptx() {
    for precision in Precision::ALL {
        let compiled = compile(&source(), precision, Target::Ptx(90), &[]).unwrap();
        let ptx = String::from_utf8(compiled.image).unwrap();
        let declared = declared_parameters(&ptx);
        assert_eq!(declared.len(), SIGNATURES.len());
        for (name, types) in SIGNATURES {
            assert_eq!(
                declared[format!("{name}_{precision}").as_str()],
                *types,
                "the parameters of {name}_{precision}"
            );
        }
    }
}
