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
    let read = |name| {
        join(&[(
            name,
            &std::fs::read_to_string(Path::new(&folder).join(name)).unwrap(),
        )])
    };
    repsim_kernels::FILES.iter().map(|(name, _)| read(name)).collect()
}

const STRICT: [&str; 4] = [
    "--ptxas-options=--verbose",
    "--ptxas-options=--warn-on-spills",
    "--ptxas-options=--warn-on-local-memory-usage",
    "--ptxas-options=--warning-as-error",
];

/// Each kernel's registers, from the compiler's report.
fn registers(log: &str) -> BTreeMap<&str, u32> {
    let reports = log.split("Compiling entry function '").skip(1);
    let counted = reports.map(|report| {
        let used = report.split_once("Used ").unwrap().1;
        (
            report.split('\'').next().unwrap(),
            used.split(' ').next().unwrap().parse().unwrap(),
        )
    });
    counted.collect()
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

/// From such as `u64 name`, or `align 8 .b8 name[80]` for a struct.
fn ptx_type(parameter: &str) -> String {
    match parameter.split(['[', ']']).nth(1) {
        Some(bytes) => format!("b8[{bytes}]"),
        None => parameter.split(' ').next().unwrap().to_owned(),
    }
}

#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn launch_signatures_match_the_ptx() {
    for precision in Precision::ALL {
        let ptx =
            String::from_utf8(compile(&source(), precision, Target::Ptx(90), &[]).unwrap().image).unwrap();
        let declared: BTreeMap<_, Vec<_>> = (ptx.split(".entry ").skip(1))
            .map(|entry| {
                let (name, rest) = entry.split_once('(').unwrap();
                let parameters = rest.split_once(')').unwrap().0.split(".param .").skip(1);
                (name.to_string(), parameters.map(ptx_type).collect())
            })
            .collect();
        assert_eq!(declared.len(), SIGNATURES.len());
        for (name, types) in SIGNATURES {
            assert_eq!(
                declared[&format!("{name}_{precision}")],
                *types,
                "the parameters of {name}_{precision}"
            );
        }
    }
}
