//! `--memory` bounds the resident set.
#![cfg(target_os = "linux")]

use ndarray::Array2;
use repsim::{Device, Measure, Precision, Run, Zoo};

use crate::support::*;

on_every_device!(ranks_from_disk_have_the_bits_of_ranks_from_memory);

#[test]
fn very_wide_layers_take_little_memory() {
    let sandbox = Sandbox::new();
    let narrow = related(1, 64, &[1500, 1500]);
    for (index, layer) in narrow.iter().enumerate() {
        // Repeating the columns changes no score.
        let wide = Array2::from_shape_fn((64, 150_000), |(i, j)| layer[(i, j % 1500)] as f32);
        sandbox.write(&format!("zoo/{index}.npy"), npy(wide.view()));
    }

    let peak = sandbox.peak_mib("score zoo -m cka,cka-debiased,rsa,procrustes --device cpu --out out");
    assert!(peak < 476, "{peak} MiB is over 500 MB");
    for measure in [
        Measure::Cka,
        Measure::CkaDebiased,
        Measure::RSA,
        Measure::Procrustes,
    ] {
        let expected = repsim_cpu::reference::score(measure, narrow[0].view(), narrow[1].view());
        assert_within(
            [sandbox.matrix(&format!("out/{measure}.npy"))[(0, 1)] - expected],
            score_tolerance(measure, Precision::F32),
            measure,
        );
    }
}

#[test]
fn a_zoo_larger_than_the_budget_stays_within_it() {
    let sandbox = Sandbox::new();
    let [base, step] = related(2, 12_000, &[256, 256]).try_into().unwrap();
    let layer = |index: usize| &base + &step * index as f64;
    for index in 0..24 {
        sandbox.write(&format!("zoo/{index}.npy"), npy(single(&layer(index)).view()));
    }

    let peak = sandbox.peak_mib("score zoo -m cka-debiased --memory 200MiB --device cpu --out out");
    assert!(peak <= 200, "{peak} MiB");

    let expected = compare(
        &base,
        &layer(23),
        Measure::CkaDebiased,
        &options(Device::Cpu, Precision::F64),
    );
    assert_within(
        [sandbox.matrix("out/cka-debiased.npy")[(0, 23)] - expected],
        1e-5,
        "one pair",
    );
}

#[test]
fn spearman_finishes_in_a_quarter_of_its_ranks() {
    // Two RDMs of 18 million distances are 137 MiB of ranks, and neither fits.
    let sandbox = Sandbox::with_zoo(6000, &[8, 12]);
    sandbox.assert_works_within(22, "score zoo -m rsa --tile 512 --device cpu --out small");
    sandbox.ok("score zoo -m rsa --tile 512 --device cpu --out large");
    assert_eq!(sandbox.bits("small"), sandbox.bits("large"));
}

#[test]
fn other_measures_intervals_and_matrices_stay_within_the_budget() {
    let sandbox = Sandbox::with_zoo(3000, &[400; 12]);
    for line in [
        "score zoo -m procrustes,rsa-cosine-pearson --out scores",
        "score zoo -m cka,rsa --layers layer.[01] --bootstrap 4 --out intervals",
        "score zoo -m cka-rbf,distance-correlation,mutual-knn,svcca --layers layer.[0-3] --out others",
        "matrix gaussian zoo/net/layer.0.npy --precision f64 --out k.npy",
    ] {
        sandbox.assert_works_within(28, &format!("{line} --threads 8 --device cpu"));
    }
}

fn ranks_from_disk_have_the_bits_of_ranks_from_memory(device: Device) {
    let sandbox = Sandbox::with_zoo(1300, &[5, 9]);
    // Most of this RDM is one tie, larger than what can be sorted at once.
    let one_hot = Array2::from_shape_fn((1300, 9), |(i, j)| f32::from(i % 9 == j));
    sandbox.write("zoo/net/ties.npy", npy(one_hot.view()));

    for precision in ["f32", "f64"] {
        let line = format!(
            "score zoo -m rsa-euclidean-spearman --tile 128 --device {device} --precision {precision}"
        );
        let mut small = sandbox.command(&format!("{line} {} --out small-{precision}", memory_with_room(8)));
        Outcome::of(small.env("REPSIM_EMULATOR_MEMORY", "33554432").spawn().unwrap()).expect(0, &[]);
        sandbox.ok(&format!("{line} --out large-{precision}"));
        let [small, large] = ["small", "large"]
            .map(|size| sandbox.matrix(&format!("{size}-{precision}/rsa-euclidean-spearman.npy")));
        assert_within(small - large, 0.0, precision);
    }

    // Under that budget the run has a prepare stage, which shows that the ranks do go through spill files.
    let (sender, steps) = std::sync::mpsc::channel();
    let budget = repsim_io::PROCESS_BYTES + (8 << 20);
    let options = repsim::Options::new()
        .device(Device::Cpu)
        .tile(128)
        .memory(budget)
        .on_event(move |event| {
            if let repsim::Event::Progress { step, .. } = event {
                sender.send(*step).unwrap();
            }
        });
    let zoo = repsim::Zoo::open([sandbox.path("zoo")]).unwrap();
    let measure = "rsa-euclidean-spearman".parse().unwrap();
    repsim::Run::new(&zoo)
        .measures([measure])
        .options(options)
        .score()
        .unwrap();
    assert!(steps.try_iter().any(|step| step == "preparing"));
}

#[test]
fn medians_and_shuffles_beyond_the_budget_have_the_bits_of_those_within_it() {
    // One layer's distances are 17 MiB.
    let sandbox = Sandbox::with_zoo(3000, &[8, 12]);
    let y = related(2, 3000, &[3]).remove(0);
    let pairs = (0..3000).flat_map(|i| (i + 1..3000).map(move |j| (i, j)));
    let rdm = ndarray::Array1::from_iter(pairs.map(|(i, j)| (y[(i, 0)] - y[(j, 0)]).abs() as f32));
    sandbox.write("rdm.npy", npy(rdm.view()));
    for (name, asked) in [
        ("layers", "zoo -m cka-rbf,cka-debiased,rsa,mutual-knn"),
        (
            "rdm",
            "zoo/net/layer.0.npy --against rdm.npy --rdm against -m rsa,rsa-cosine-pearson",
        ),
    ] {
        let line = format!("score {asked} --permutations 2 --seed 1 --tile 256 --device cpu --out {name}");
        sandbox.assert_works_within(12, &format!("{line}-small"));
        sandbox.ok(&line);
        assert_eq!(sandbox.bits(name), sandbox.bits(&format!("{name}-small")));
    }
}

#[test]
fn fifty_thousand_samples_agree_by_both_routes() {
    let sandbox = Sandbox::with_zoo(50_000, &[12, 20]);
    let features = sandbox.ok("score zoo -m cka,cka-debiased --device cpu --out features");
    assert!(features.stderr.contains(" in 1 unit,"));
    let gram =
        sandbox.ok("score zoo -m cka,cka-debiased --device cpu --route gram --memory 100MiB --out gram");
    assert!(!gram.stderr.contains(" in 1 unit,"));

    for name in ["cka.npy", "cka-debiased.npy"] {
        assert_within(
            sandbox.matrix(&format!("gram/{name}")) - sandbox.matrix(&format!("features/{name}")),
            1e-5,
            name,
        );
    }
}

#[test]
fn slurm_sets_the_default_budget_and_threads() {
    let sandbox = Sandbox::new();
    let devices_with = |memory_variable: &str, mebibytes: &str| {
        let mut command = sandbox.command("devices");
        command
            .env("SLURM_CPUS_PER_TASK", "1")
            .env(memory_variable, mebibytes);
        Outcome::of(command.spawn().unwrap()).stdout
    };
    assert!(devices_with("SLURM_MEM_PER_NODE", "1000").contains("1 thread), memory budget 800.0 MiB"));
    assert!(devices_with("SLURM_MEM_PER_CPU", "500").contains("memory budget 400.0 MiB"));
}

#[test]
fn the_program_fits_its_allowance() {
    let program_mib = *PROGRAM_MIB;
    assert!(
        program_mib <= ALLOWANCE_MIB,
        "the program takes {program_mib} MiB, which is over PROCESS_BYTES"
    );
}

#[test]
fn shuffles_of_tied_neighbours_stay_within_the_budget() {
    let sandbox = Sandbox::with_zoo(6000, &[8, 8]);
    sandbox.write(
        "zoo/net/layer.2.npy",
        npy(with_one_repeated_row(6000, 3000).view()),
    );
    let room_mib = 64;
    let peak = sandbox.peak_mib(&format!(
        "score zoo -m mutual-knn,cknna --neighbors 5,20 --permutations 19 --independent {} --device cpu --out out",
        memory_with_room(room_mib)
    ));
    assert!(peak <= ALLOWANCE_MIB + room_mib, "{peak} MiB");
}

#[test]
fn a_small_budget_still_plans_cka_of_many_samples_in_feature_space() {
    const SAMPLES: usize = 20_000;

    let x = Array2::<f32>::zeros((SAMPLES, 768));
    let y = Array2::<f32>::zeros((SAMPLES, 16));
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(x.view()));
    sandbox.write("y.npy", npy(y.view()));
    let zoo = Zoo::builder()
        .files([sandbox.path("x.npy")])
        .against_files([sandbox.path("y.npy")])
        .open()
        .unwrap();
    let forecast_flops = |gram_route: bool| {
        let options = options(Device::Cpu, Precision::F32).memory(64 << 20);
        let run = Run::new(&zoo)
            .measures([Measure::Cka])
            .options(options.gram_route(gram_route))
            .out(sandbox.path(&format!("gram-route-{gram_route}")));
        run.plan().unwrap().forecast().flops
    };

    // XᵀX, XᵀY and YᵀY, and then half of each Gram matrix.
    let in_feature_space = (2 * SAMPLES * (768 * 768 + 768 * 16 + 16 * 16)) as f64;
    let by_tiles = (SAMPLES * SAMPLES * (768 + 16)) as f64;
    assert_within(
        [forecast_flops(false) / in_feature_space - 1.0],
        0.05,
        "feature space",
    );
    assert_within([forecast_flops(true) / by_tiles - 1.0], 0.05, "tiles");
}
