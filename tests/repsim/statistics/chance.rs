//! `--permutations`.

use ndarray::{Array2, Axis};
use repsim::{Device, Measure, Method, Metric, Permutations, Precision};
use repsim_cpu::reference::Pair;
use repsim_engine::shuffled_order;
use serde_json::Value;

use crate::support::*;

on_every_device!(
    a_zoo_has_the_tests_of_its_pairs,
    shuffles_that_tie_with_the_score_count
);

#[test]
fn p_values_are_uniform_under_independence() {
    // Samples differ in size, so a test that left a row's mean in its place would show.
    let layer = |seed, width| noise(seed, 30, width) * noise(!seed, 30, 1).mapv(f64::exp);
    let measures = Vec::from_iter(Measure::all());
    let mut p_values = vec![Vec::new(); measures.len()];
    for seed in 0..40 {
        let x = layer(seed, 4);
        let others = Vec::from_iter((1..=10).map(|k| layer(1000 * k + seed, 6)));
        let options = options(Device::Cpu, Precision::F32).permutations(Permutations::new(19).seed(seed));
        let others = Vec::from_iter(others.iter().map(|other| other.view()));
        let scores = repsim::score_against(&[x.view()], &others, &measures, &options).unwrap();
        for (scored, p_values) in scores.iter().zip(&mut p_values) {
            p_values.extend((0..10).map(|column| scored.get(0, column).unwrap().chance.unwrap().p_value));
        }
    }
    for (measure, p_values) in measures.iter().zip(p_values) {
        let gap = |step: i32| {
            let level = f64::from(step) / 20.0;
            p_values.iter().filter(|&&p| p <= level + 1e-9).count() as f64 / 400.0 - level
        };
        // Kolmogorov and Smirnov's bound for 400 values, at 0.1%.
        // `cycle-knn` has so few distinct scores here that ties make its p-values too large, which is safe.
        let least = if *measure == Measure::CycleKnn { 0.0 } else { -1.0 };
        assert_within((1..=20).map(|step| gap(step).max(least)), 0.097, measure);
    }
}

fn shuffles_that_tie_with_the_score_count(device: Device) {
    let one_hot = |classes: [usize; 8]| Array2::from_shape_fn((8, 2), |(i, j)| f64::from(classes[i] == j));
    let x = one_hot([0, 0, 0, 0, 1, 1, 1, 1]);
    let y = one_hot([0, 0, 0, 1, 1, 1, 0, 1]);
    let euclidean = [Method::Spearman, Method::Pearson, Method::RhoA]
        .map(|method| Measure::Rsa(Metric::Euclidean, method));
    let measures = Vec::from_iter(
        Measure::all()
            .filter(|measure| !matches!(measure, Measure::Rsa(..) | Measure::Ridge | Measure::Cknna))
            .chain(euclidean),
    );
    for precision in Precision::ALL {
        let options = options(device, precision)
            .neighbors(2)
            .permutations(Permutations::new(30).seed(3));
        for scored in repsim::score_against(&[x.view()], &[y.view()], &measures, &options).unwrap() {
            let score = |y: &Array2<f64>| {
                Pair {
                    neighbors: 2,
                    ..Pair::new(scored.measure(), x.view(), y.view())
                }
                .score()
            };
            let shuffled =
                Vec::from_iter((0..30).map(|index| score(&y.select(Axis(0), &shuffled_order(3, index, 8)))));
            let [above, reached] = [1e-7, -1e-7].map(|gap| {
                shuffled
                    .iter()
                    .filter(|&&shuffled| scored.measure().about().closeness(shuffled - score(&y)) > gap)
                    .count()
            });
            assert!(above < reached, "{} has no ties", scored.measure());
            let chance = scored.get(0, 0).unwrap().chance.unwrap();
            assert_eq!(
                chance.p_value,
                (1 + reached) as f64 / 31.0,
                "{} at {precision}",
                scored.measure()
            );
        }
    }
}

#[test]
fn a_layer_of_equidistant_samples_ties_with_every_shuffle() {
    let options = options(Device::Cpu, Precision::F32).permutations(Permutations::new(50).seed(0));
    for measure in [Measure::Cka, Measure::CkaRbf, Measure::DistanceCorrelation] {
        let score = repsim::compare(
            Array2::<f64>::eye(100).view(),
            noise(13, 100, 6).view(),
            measure,
            &options,
        )
        .unwrap();
        assert_eq!(score.chance.unwrap().p_value, 1.0, "{measure}");
    }
}

fn a_zoo_has_the_tests_of_its_pairs(device: Device) {
    let sandbox = Sandbox::with_zoo(40, &[8, 3, 50, 12]);
    sandbox.write("zoo/net/layer.1.npy", npy(Array2::<f32>::zeros((40, 3)).view()));
    sandbox.write("zoo/net/layer.3.npy", npy(noise(7, 40, 12).view()));
    let flags = format!("-m cka,cka-rbf,procrustes,svcca,mutual-knn,rsa --permutations 9 --device {device}");
    let line = format!("score zoo {flags} --tile 16 --out all");
    assert!(
        sandbox
            .ok(&line)
            .stdout
            .contains("of 3 pairs of layers (9 permutations)")
    );
    sandbox.ok(&line).expect(0, &["already finished"]);
    sandbox
        .run(&line.replace("tions 9", "tions 8"))
        .expect(2, &["another run", "--permutations has count 9 there, 8 here"]);
    let seed = serde_json::from_str::<Value>(&sandbox.text("all/run.json")).unwrap()["seed"].clone();
    let pair = sandbox.ok(&format!(
        "compare zoo/net/layer.2.npy zoo/net/layer.3.npy {flags} --seed {seed} --json"
    ));
    let pair: Value = serde_json::from_str(&pair.stdout).unwrap();
    let long = sandbox.ok("export all").stdout;
    assert!(long.starts_with(
        "measure,model_a,layer_a,model_b,layer_b,score,reason,p_value,chance_mean,p_adjusted\n"
    ));
    assert_eq!(pair.as_object().unwrap().len(), 6);
    for (measure, score) in pair.as_object().unwrap() {
        let [p_values, means] =
            ["p_value", "chance_mean"].map(|part| sandbox.matrix(&format!("all/{measure}.{part}.npy")));
        assert_eq!(
            (&score["p_value"], &score["n_permutations"]),
            (&p_values[(3, 2)].into(), &9.into())
        );
        assert_within(
            [means[(2, 3)] - score["chance_mean"].as_f64().unwrap()],
            2e-5,
            measure,
        );
        assert_eq!(p_values[(0, 0)], 0.1, "{measure}");
        assert!(p_values[(1, 2)].is_nan() && means[(0, 1)].is_nan());
        assert!(long.contains(&format!(",,{},{},", p_values[(2, 3)], means[(2, 3)])));
    }
}

#[test]
fn both_routes_of_linear_cka_give_one_test() {
    let sandbox = Sandbox::with_zoo(300, &[5, 7]);
    sandbox.write("zoo/net/layer.2.npy", npy(noise(7, 300, 4).view()));
    for route in ["auto", "gram"] {
        sandbox.ok(&format!(
            "score zoo -m cka,cka-debiased --permutations 50 --seed 2 --route {route} --out {route}"
        ));
    }
    assert_ne!(sandbox.bits("auto"), sandbox.bits("gram"));
    for name in sandbox.bits("auto").keys() {
        assert_within(
            sandbox.matrix(&format!("auto/{name}")) - sandbox.matrix(&format!("gram/{name}")),
            1e-6,
            name,
        );
    }
}

#[test]
fn shuffled_resnet_stages_keep_a_high_cka() {
    let [x, y] = ["act1", "layer4"].map(|stage| repository(&format!("tests/data/hard/resnet18/{stage}.npy")));
    let found = Sandbox::new().ok(&format!(
        "compare {x:?} {y:?} -m cka,cka-debiased --permutations 199 --seed 0 --json"
    ));
    let found: Value = serde_json::from_str(&found.stdout).unwrap();
    let mean = |measure: &str| found[measure]["chance_mean"].as_f64().unwrap();
    assert_within(
        [mean("cka") - 0.20, mean("cka-debiased")],
        0.02,
        format!("{found}"),
    );
    assert_eq!(found["cka-debiased"]["p_value"], 0.005);
}

#[test]
fn packed_shuffles_have_the_bits_of_gathered_ones() {
    use repsim_core::backend::{BackendExt, FullTriangle, Purpose, ReplicateOps, StackOps};
    use repsim_core::{Slots, Tile};

    let samples = 300;
    let edge = 208;
    let layers = 21;
    let order = repsim_engine::shuffled_order(1, 0, 300);
    let values = single(&noise(1, layers, 300 * 299 / 2));
    let pairs = 300 * 299 / 2;
    let shapes = [Slots::Triangle(layers), Slots::Against { rows: 9, columns: 12 }];
    for (precision, slots) in [repsim::Precision::F32, repsim::Precision::F16]
        .into_iter()
        .zip(shapes)
    {
        let cpu = repsim_cpu::Cpu::new(precision, 1 << 30);
        let mut stack = cpu.stack(layers, pairs, Purpose::Ranks { edge }).unwrap();
        let put = |row: usize, out: &mut [u8]| {
            out.copy_from_slice(bytemuck::cast_slice(values.row(row).to_slice().unwrap()));
            Ok(())
        };
        cpu.upload(&mut stack, 0..layers, 0..pairs, &put).unwrap();
        let triangle = FullTriangle {
            stack: &stack,
            samples,
            edge,
        };
        let [rows, columns] = slots.sides();
        let mut start = 0;
        let shuffler = cpu.shuffler(&triangle, slots).unwrap().unwrap();
        let mixed = Slots::Against {
            rows: rows.len(),
            columns: columns.len(),
        };
        for tile in Tile::triangle(samples, edge) {
            let mut out = cpu
                .stack(mixed.layers(), tile.len(), Purpose::Ranks { edge })
                .unwrap();
            cpu.gather(
                &triangle,
                rows.clone(),
                &[&Vec::from_iter(0..samples)],
                &tile,
                (&mut out, 0),
            )
            .unwrap();
            cpu.gather(
                &triangle,
                columns.clone(),
                &[&order],
                &tile,
                (&mut out, rows.len()),
            )
            .unwrap();
            let gathered = cpu
                .accumulate(&out, 0..tile.len(), mixed, false)
                .unwrap()
                .products;
            let packed = shuffler.products(&order, (&tile, start), mixed.layers()).unwrap();
            for ((a, b), sum) in slots
                .pairs()
                .zip(packed)
                .filter(|&(pair, _)| slots.is_scored(pair))
            {
                assert_eq!(sum, gathered[mixed.slot(a, rows.len() + b - columns.start)]);
            }
            start += tile.len();
        }
    }
}
