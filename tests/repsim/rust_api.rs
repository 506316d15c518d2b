//! Zoos, runs and results, as a Rust program has them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ndarray::Array2;
use repsim::*;
use repsim_core::{Dtype, Layer, Source};
use repsim_engine::results::Spec;
use repsim_engine::workflow::Folder;
use repsim_engine::{Control, Hardware, Request};

use crate::support::{Sandbox, noise, npy, related, single};

fn cpu() -> Options {
    Options::new().device(Device::Cpu)
}

#[test]
fn the_command_finishes_what_rust_has_planned_and_stopped() {
    let sandbox = Sandbox::with_zoo(90, &[7, 9, 4]);
    let stop = Arc::<AtomicBool>::default();
    let zoo = Zoo::open([sandbox.path("zoo")]).unwrap();
    let run = Run::new(&zoo)
        .measures([Measure::Cka, Measure::RSA])
        .options(cpu().tile(16).bootstrap(Bootstrap::new(9)));
    let flag = stop.clone();
    let halfway = move |event: &Event| {
        flag.fetch_or(
            matches!(event, Event::Progress { step: "scoring", share, .. } if *share > 0.0),
            Relaxed,
        );
    };
    let stopped = run
        .clone()
        .out(sandbox.path("out"))
        .on_event(halfway)
        .stop_on(stop)
        .score()
        .unwrap_err();
    assert_eq!(stopped.kind(), ErrorKind::Interrupted);
    let stages = Plan::open(sandbox.path("out"))
        .unwrap()
        .status(None, &cpu())
        .unwrap();
    assert!((1..stages[1].units).contains(&stages[1].done), "{stages:?}");

    sandbox.ok("score zoo -m cka,rsa --bootstrap 9 --out out");
    let loaded = Results::load(sandbox.path("out")).unwrap();
    let fresh = run.score().unwrap();
    assert_eq!(loaded.layers(), zoo.layers());
    assert_eq!(
        loaded.scores(Measure::RSA).unwrap().values(),
        fresh.scores(Measure::RSA).unwrap().values()
    );
    assert_eq!(
        loaded.rows(Measure::Cka, 2..3).unwrap().get(0, 1),
        loaded.scores(Measure::Cka).unwrap().get(2, 1)
    );
    assert!(loaded.scores(Measure::Svcca).is_err() && loaded.rows(Measure::Cka, 2..4).is_err());
}

#[test]
fn a_folder_knows_its_arrays_and_every_option() {
    let sandbox = Sandbox::new();
    let layers = related(1, 30, &[4, 5]);
    let score = |second: Array2<f64>, options: Options| {
        let zoo = Zoo::builder()
            .array("net", "a", layers[0].view())
            .array("net", "b", second)
            .open()?;
        Run::new(&zoo).options(options).out(sandbox.path("out")).score()
    };
    score(layers[1].clone(), cpu()).unwrap();
    score(layers[1].clone(), cpu()).unwrap();
    assert!(
        score(&layers[1] + 1.0, cpu())
            .unwrap_err()
            .to_string()
            .contains("the array net/b has changed")
    );
    for option in MeasureOption::all() {
        let other = cpu()
            .set(
                option.name,
                &option
                    .default
                    .parse()
                    .map_or("7".into(), |on: bool| (!on).to_string()),
            )
            .unwrap();
        let error = score(layers[1].clone(), other).unwrap_err().to_string();
        assert!(
            error.contains(&format!("`{}({}", option.name, option.default)) && !error.contains("--"),
            "{error}"
        );
    }
}

#[test]
fn plain_functions_hand_their_warnings_to_a_watcher() {
    let kinds = Arc::new(Mutex::new(Vec::new()));
    let x = noise(1, 3, 4);
    let seen = kinds.clone();
    let options = cpu().on_event(move |event| {
        if let Event::Warning(warning) = event {
            seen.lock().unwrap().push(warning.kind());
        }
    });
    compare(x.view(), x.view(), Measure::CkaDebiased, &options).unwrap();
    assert_eq!(*kinds.lock().unwrap(), [WarningKind::Fallback]);
}

/// A layer that stops the run once the reads that are left have been made.
struct Rationed(Array2<f32>, Arc<AtomicIsize>, Arc<AtomicBool>);

impl Source for Rationed {
    fn samples(&self) -> usize {
        self.0.nrows()
    }

    fn features(&self) -> usize {
        self.0.ncols()
    }

    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn read(&self, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        self.2.fetch_or(self.1.fetch_sub(1, Relaxed) == 0, Relaxed);
        self.0.read(rows, out)
    }
}

/// One pass over the tiles takes about 300 reads, and no attempt gets more than 40.
#[test]
fn a_unit_that_is_longer_than_every_attempt_still_finishes() {
    for (measure, bootstrap) in [
        (Measure::Cka, true),
        (Measure::CkaDebiased, true),
        (Measure::MutualKnn, false),
    ] {
        let sandbox = Sandbox::new();
        let left = Arc::new(AtomicIsize::new(-1));
        let stop = Arc::<AtomicBool>::default();
        let layer = |x: &Array2<f64>| Layer::new(Rationed(single(x), left.clone(), stop.clone()));
        let zoo =
            repsim_io::Dataset::of_layers(&Vec::from_iter(related(1, 200, &[5, 6]).iter().map(layer)), 0);
        let request = Request {
            bootstrap: bootstrap.then(|| Bootstrap::new(9).seed(1)),
            ..Request::new(&[measure], Precision::F32)
        };
        let spec = Spec {
            version: String::new(),
            request,
            tile: Some(16),
            extend: false,
        };
        let hardware = Hardware {
            device: Device::Cpu,
            ..Hardware::default()
        };
        Folder::score(
            &sandbox.path("whole"),
            &zoo,
            &spec,
            &hardware,
            &Control::default(),
        )
        .unwrap();

        let budget = left.clone();
        let ration: repsim_engine::Notify = Arc::new(move |event| {
            if let Event::Progress {
                step: "preparing" | "scoring",
                share: 0.0,
                ..
            } = event
            {
                budget.store(40, Relaxed);
            }
        });
        let attempts = (0..100).position(|_| {
            left.store(-1, Relaxed);
            stop.store(false, Relaxed);
            let control = Control::new(stop.clone(), Some(ration.clone()), None);
            Folder::score(&sandbox.path("cut"), &zoo, &spec, &hardware, &control).is_ok()
        });
        assert!(
            attempts.is_some_and(|attempts| attempts > 4),
            "{measure}: {attempts:?}"
        );
        assert_eq!(sandbox.bits("cut"), sandbox.bits("whole"));
    }
}

#[test]
fn many_layers_against_one_cost_their_number() {
    let sandbox = Sandbox::new();
    let stack = single(&noise(1, 10_000 * 24, 2))
        .into_shape_with_order((10_000, 24, 2))
        .unwrap();
    sandbox.write("many.npy", npy(stack.view()));
    sandbox.write("target.npy", npy(noise(2, 24, 3).view()));
    let measures = [
        Measure::CkaRbf,
        Measure::RSA,
        Measure::Procrustes,
        Measure::MutualKnn,
    ];
    let [few, many] = [(); 2].map(|()| Zoo::builder().files([sandbox.path("many.npy")]));
    let forecasts = [("few", few.layers("layer.*0")), ("many", many)].map(|(out, zoo)| {
        let zoo = zoo
            .against_files([sandbox.path("target.npy")])
            .layer_axis(0)
            .open()
            .unwrap();
        let options = cpu().memory(1 << 30).permutations(Permutations::new(9));
        Run::new(&zoo)
            .measures(measures)
            .options(options)
            .out(sandbox.path(out))
            .plan()
            .unwrap()
            .forecast()
    });
    assert!(
        forecasts[1].flops <= 10.1 * forecasts[0].flops && forecasts[1].memory <= 10 * forecasts[0].memory
    );

    sandbox.ok("score many.npy --layer-axis 0 --against target.npy -m cka,rsa --memory 200MiB --out out");
    for (measure, row) in [(Measure::Cka, 0), (Measure::Cka, 9999), (Measure::RSA, 4321)] {
        let alone = compare(
            stack.index_axis(ndarray::Axis(0), row),
            noise(2, 24, 3).view(),
            measure,
            &cpu(),
        );
        assert!(
            (sandbox.matrix(&format!("out/{measure}.npy"))[(row, 0)] - alone.unwrap().value).abs() < 1e-5
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn finished_results_are_read_by_blocks() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "many.npy",
        npy(single(&noise(1, 2500 * 6, 2))
            .into_shape_with_order((2500, 6, 2))
            .unwrap()
            .view()),
    );
    sandbox.ok("score many.npy --layer-axis 0 -m cka --out out");
    // The matrix takes 48 MiB.
    assert!(sandbox.peak_mib("merge out --summary best") < *crate::support::PROGRAM_MIB + 4);
}
