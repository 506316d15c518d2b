//! Programs as they could be written against the release at commit 92e6209: every public item, every flag, and a
//! folder of format 1. They must keep working, so a later release adds to this file and changes nothing in it.

use std::collections::HashSet;
use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use repsim::half::{bf16, f16};
use repsim::ndarray::{Array1, Array2, Array3, ArrayView2, Axis, array};
use repsim::{
    Bootstrap, Chance, Device, Element, Error, ErrorKind, Float, Interval, IntervalMethod, Kind, Matrix,
    Measure, Method, Metric, Options, Permutations, Precision, RdmSide, Result, Score, Scored, Undefined,
};
use serde_json::Value;

use crate::harness::{Sandbox, npy, related, repository};

fn shared<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}

fn plain<T: Copy + PartialEq + Debug + Send + Sync + 'static>() {}

fn named<T: Copy + Eq + Debug + Display + FromStr<Err = Error>>(names: &[(T, &str)]) {
    for &(value, name) in names {
        assert_eq!(
            (value.to_string().as_str(), name.parse::<T>().unwrap()),
            (name, value)
        );
    }
    assert_eq!("no such name".parse::<T>().unwrap_err().kind(), ErrorKind::Input);
}

#[test]
fn types_keep_their_traits_and_names() {
    let _ = [
        shared::<Options>,
        shared::<Matrix>,
        shared::<Scored>,
        shared::<Error>,
        shared::<repsim::cuda::Gpu>,
    ];
    let _ = [
        plain::<Score>,
        plain::<Interval>,
        plain::<Chance>,
        plain::<Bootstrap>,
        plain::<Permutations>,
    ];
    let _ = [
        plain::<Undefined>,
        plain::<ErrorKind>,
        plain::<RdmSide>,
        plain::<Metric>,
        plain::<Method>,
    ];
    named(&[
        (Measure::Cka, "cka"),
        (Measure::CkaDebiased, "cka-debiased"),
        (Measure::Procrustes, "procrustes"),
        (Measure::CkaRbf, "cka-rbf"),
        (Measure::DistanceCorrelation, "distance-correlation"),
        (Measure::MutualKnn, "mutual-knn"),
        (Measure::Svcca, "svcca"),
        (Measure::RSA, "rsa-cosine-spearman"),
        (
            Measure::Rsa(Metric::Correlation, Method::Pearson),
            "rsa-correlation-pearson",
        ),
        (
            Measure::Rsa(Metric::Euclidean, Method::RhoA),
            "rsa-euclidean-rho-a",
        ),
    ]);
    named(&[
        (Precision::F16, "f16"),
        (Precision::F32, "f32"),
        (Precision::F64, "f64"),
    ]);
    named(&[
        (Device::Auto, "auto"),
        (Device::Cpu, "cpu"),
        (Device::Cuda, "cuda"),
        (Device::CudaOrdinal(1), "cuda:1"),
    ]);
    named(&[
        (IntervalMethod::Auto, "auto"),
        (IntervalMethod::Percentile, "percentile"),
    ]);
    named(&[
        (Kind::Gram, "gram"),
        (Kind::SqEuclidean, "sqeuclidean"),
        (Kind::Euclidean, "euclidean"),
        (Kind::Cosine, "cosine"),
        (Kind::Correlation, "correlation"),
        (Kind::Gaussian, "gaussian"),
        (Kind::GaussianDistanceSquared, "gaussian-distance-squared"),
        (Kind::GaussianDistance, "gaussian-distance"),
        (Kind::ExponentialDistanceSquared, "exponential-distance-squared"),
    ]);
    assert!(Kind::all().count() >= 9 && HashSet::<Measure>::from_iter(Measure::all()).len() >= 16);
    assert_eq!(
        Measure::try_from("rsa".to_owned()).unwrap(),
        Measure::Rsa(Metric::Cosine, Method::Spearman)
    );
    assert_eq!(String::from(Measure::default()), "cka-debiased");
    assert_eq!(
        (Precision::default(), Device::default()),
        (Precision::F32, Device::Auto)
    );
    let sides = ["x", "zoo", "y", "against", "both"].map(|name| name.parse::<RdmSide>().unwrap());
    assert_eq!(
        sides,
        [
            RdmSide::Zoo,
            RdmSide::Zoo,
            RdmSide::Against,
            RdmSide::Against,
            RdmSide::Both
        ]
    );
    let reasons: [&dyn std::error::Error; 10] = [
        &Undefined::NonFinite,
        &Undefined::Constant,
        &Undefined::ZeroRow,
        &Undefined::ConstantRow,
        &Undefined::ConstantRdm,
        &Undefined::ZeroHsic,
        &Undefined::TooFewSamples,
        &Undefined::RangeTooWide,
        &Undefined::UnequalWidths,
        &Undefined::ZeroMedian,
    ];
    assert_eq!(
        HashSet::<String>::from_iter(reasons.map(ToString::to_string)).len(),
        10
    );
    assert!(![ErrorKind::Device, ErrorKind::Failure, ErrorKind::Interrupted].contains(&ErrorKind::Input));

    let settings = (
        Bootstrap::new(9).seed(1),
        Permutations::new(3).seed(2),
        Measure::Cka,
        Precision::F16,
    );
    let json = r#"[{"resamples":9,"level":0.95,"seed":1,"method":"auto"},{"count":3,"seed":2},"cka","f16"]"#;
    assert_eq!(serde_json::to_string(&settings).unwrap(), json);
    assert_eq!(settings, serde_json::from_str(json).unwrap());
}

fn cka<A: Element>(x: ArrayView2<A>, y: &Array2<f64>) -> Result<f64> {
    Ok(repsim::compare(x, y.view(), Measure::Cka, &Options::default().device(Device::Cpu))?.value)
}

#[test]
fn scores_keep_their_calls_and_fields() {
    let layers = related(1, 40, &[6, 6]);
    let x = &layers[0];
    let y = &layers[1];
    let dead = Array2::<f64>::zeros((40, 2));
    let options = Options::new()
        .device(Device::Cpu)
        .precision(Precision::F64)
        .threads(2)
        .memory(1 << 30);
    // An option of another measure is no error.
    let options = options
        .center(true)
        .scale(true)
        .standardize(false)
        .bandwidth(0.5)
        .neighbors(3);
    let bootstrap = Bootstrap::new(20).level(0.9).seed(4).method(IntervalMethod::Auto);
    let unsure = options
        .clone()
        .bootstrap(bootstrap)
        .permutations(Permutations::new(9).seed(5));

    let Score {
        value,
        undefined,
        interval,
        chance,
        ..
    } = repsim::compare(x.view(), y.view(), Measure::Cka, &unsure).unwrap();
    let Interval {
        mean,
        low,
        high,
        std,
        resamples,
        level,
        method,
        seed,
        ..
    } = interval.unwrap();
    assert!(undefined.is_none() && low < value.min(mean) && value.max(mean) < high && std > 0.0);
    assert_eq!(
        (resamples, level, method, seed),
        (20, 0.9, IntervalMethod::Jackknife, 4)
    );
    let Chance {
        p_value,
        mean,
        permutations,
        seed,
        ..
    } = chance.unwrap();
    assert_eq!((p_value, mean < value, permutations, seed), (0.1, true, 9, 5));
    let rounded = [
        cka(x.mapv(f16::from_f64).view(), y),
        cka(x.mapv(bf16::from_f64).view(), y),
        cka(x.mapv(|value| value as f32).view(), y),
        repsim::compare_as_shesha(x.view(), y.view(), Measure::Cka, &options).map(|score| score.value),
    ];
    assert!(
        rounded
            .into_iter()
            .all(|found| (found.unwrap() - value).abs() < 1e-2)
    );

    let measures = [Measure::Cka, Measure::RSA, Measure::Cka];
    let all: Vec<Scored> = repsim::score(&[x.view(), y.view(), dead.view()], &measures, &unsure).unwrap();
    assert_eq!(
        (all.len(), all[1].measure(), all[0].values().dim()),
        (2, Measure::RSA, (3, 3))
    );
    assert_eq!(
        all[1].get(0, 1).unwrap().interval.unwrap().method,
        IntervalMethod::DistinctPairs
    );
    assert_eq!(
        [all[0].row_undefined(2), all[0].column_undefined(2)],
        [Some(Undefined::Constant); 2]
    );
    assert!((all[0].values()[(1, 0)] - value).abs() < 1e-12 && all[0].get(3, 0).is_none());

    let rdm: Array1<f64> = repsim::condensed(&Kind::Cosine.into(), y.view(), &options).unwrap();
    let of_rdms = options.clone().rdm(RdmSide::Against);
    let against = repsim::score_against(&[x.view()], &[rdm.view()], &[Measure::RSA], &of_rdms).unwrap();
    assert!((against[0].values()[(0, 0)] - all[1].values()[(0, 1)]).abs() < 1e-9);
    let error: Error = repsim::compare(x.view(), x.t(), Measure::Cka, &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    let _: fn(&Options) -> Result<()> = repsim::parity;
}

fn entry<T: Float + Into<f64>>(matrix: Matrix) -> f64 {
    let x = array![[3.0, 4.0]];
    let w = array![[0.0, 0.0]];
    let options = Options::new().device(Device::Cpu);
    repsim::matrix::<T, f64>(&matrix, x.view(), Some(w.view()), &options).unwrap()[(0, 0)].into()
}

#[test]
fn matrices_keep_their_calls() {
    let gaussian = || Matrix::new(Kind::Gaussian);
    let expected = (-0.5f64).exp();
    let x = array![[3.0, 4.0], [0.0, 0.0]];
    let batch: Array3<f32> =
        repsim::matrix_batch(&gaussian(), x.view().insert_axis(Axis(0)), None, &Options::new()).unwrap();
    let found = [
        entry::<f32>(gaussian().sigma(5.0)),
        entry::<f64>(gaussian().sigmas([5.0])),
        entry::<f64>(gaussian().median_sigma()),
        entry::<f64>(gaussian().sigma(3.0).relevances(vec![1.0, 0.0])),
        batch[(0, 0, 1)].into(),
        repsim::gaussian_kernel(x.row(0), x.row(1), 5.0).unwrap(),
    ];
    assert!(
        found.iter().all(|found| (found - expected).abs() < 1e-6),
        "{found:?}"
    );
    let exponential = Matrix::from(Kind::ExponentialDistanceSquared).omega(array![[0.0], [0.25]]);
    assert!((entry::<f64>(exponential) - 1f64.exp_m1()).abs() < 1e-9);
}

/// `resident.rs` uses `Resident::from_cust` and `matrix_cust`, which need a feature.
#[test]
#[ignore = "needs CUDA or its emulator: run scripts/test"]
fn device_buffers_keep_their_calls() {
    use repsim::cuda::{Gpu, Resident, cudarc, devices, matrix};
    let Gpu {
        ordinal,
        name,
        memory,
        ..
    } = devices().unwrap().remove(0);
    assert!(!name.is_empty() && memory > 0);
    let stream = cudarc::driver::CudaContext::new(ordinal)
        .unwrap()
        .default_stream();
    let x = stream.clone_htod(&[0f32, 0.0, 3.0, 4.0]).unwrap();
    let rows = Resident::new(&x, [1, 2, 2], &stream).unwrap();
    let found = matrix::<f32>(
        &stream,
        &Kind::Euclidean.into(),
        rows,
        Some(rows),
        &Options::new(),
    )
    .unwrap();
    assert_eq!(stream.clone_dtoh(&found).unwrap(), [0.0, 5.0, 5.0, 0.0]);
}

#[test]
fn every_flag_is_taken() {
    let sandbox = Sandbox::with_zoo(30, &[4, 4]);
    let x = "zoo/net/layer.0.npy";
    let y = "zoo/net/layer.1.npy";
    let stack = related(2, 60, &[4])
        .remove(0)
        .into_shape_with_order((2, 30, 4))
        .unwrap();
    sandbox.write("stack.npy", npy(stack.view()));
    sandbox.write("thirty.npy", npy(Array1::from_elem(30, 2.0).view()));
    sandbox.write("four.npy", npy(Array1::from_elem(4, 2.0).view()));
    sandbox.write("omega.npy", npy(Array2::from_elem((4, 1), 0.1).view()));
    let hardware = "--device cpu --memory 1GiB --threads 1";
    let reading = "--pool mean --samples 0:20 --standardize --seed 1";
    let zoo = "--layers 'layer.*' --layer-axis 0 --skip-bad";
    let measures = "-m cka,procrustes --measure cka-rbf --measures rsa --precision f64 --no-center --no-scale \
        --bandwidth 2 --route gram --bootstrap 5 --ci 0.9 --interval percentile --permutations 3";
    let run = format!("zoo stack.npy --against {y} --tile 8 {hardware} {reading} {zoo} {measures}");
    let lines = [
        format!("score {run} --checkpoint-every 0.5 --summary best --quiet --out scored"),
        format!("plan {run} -o planned"),
        "slurm planned --shards 2 --memory 1GiB --threads 2 -- --time=5".into(),
        format!("work planned --stage prepare --shard 0/1 --checkpoint-every 1 {hardware}"),
        "work planned --stage score -q".into(),
        "status planned --shards 2".into(),
        "merge planned --shards 1 --summary last".into(),
        "slurm planned --shards 2 --submit".into(),
        "report planned --out page.html".into(),
        "export planned -o long.csv".into(),
        format!("inspect zoo {hardware} {reading} {zoo}"),
        format!("compare {x} {y} {hardware} {reading} {measures}"),
        format!("compare {x} {y} -m mutual-knn --neighbors 3"),
        format!("compare {x} {y} -m mutual-knn --neighbours 3 --samples 10"),
        format!("compare {x} {y} --compat shesha"),
        format!("matrix euclidean {x} --condensed --precision f16 {hardware} -o rdm.npy"),
        "score zoo --against rdm.npy --rdm against -m rsa --out of-rdm".into(),
        format!("matrix gaussian {x} {y} --sigmas thirty.npy --relevances four.npy --out k.npy"),
        "matrix gaussian stack.npy --batch --sigma median -o k.npy".into(),
        format!("matrix exponential-distance-squared {x} --omega omega.npy -o k.npy"),
        "measures cka,rsa".into(),
        "measures --markdown".into(),
        format!("parity zoo --small --precision f64 {hardware}"),
        "devices".into(),
        "completions bash".into(),
        "--version".into(),
    ];
    lines.iter().for_each(|line| drop(sandbox.ok(line)));
    assert_eq!(sandbox.bits("scored"), sandbox.bits("planned"));
    let parts = [
        "",
        ".ci_low",
        ".ci_high",
        ".mean",
        ".std",
        ".n_bootstraps",
        ".p_value",
        ".chance_mean",
    ];
    assert!(
        parts
            .iter()
            .all(|part| sandbox.matrix(&format!("scored/cka{part}.npy")).dim() == (4, 1))
    );
    let columns = "index,model,layer,samples,features,status,non_finite,constant_columns,duplicate_rows,\
        top_column_share,top_row_share";
    assert!(
        ["layers", "against"]
            .iter()
            .all(|side| sandbox.text(&format!("scored/{side}.csv")).starts_with(columns))
    );
    let columns =
        "measure,model_a,layer_a,model_b,layer_b,score,reason,ci_low,ci_high,std,p_value,chance_mean";
    assert!(sandbox.text("long.csv").starts_with(columns));

    let has = |json: &str, pointers: &str| {
        let json: Value = serde_json::from_str(json).unwrap();
        pointers
            .split_whitespace()
            .for_each(|key| assert!(json.pointer(key).is_some(), "{key}"));
    };
    has(
        &sandbox.text("scored/run.json"),
        "/format /version /planned_at /timings/since_plan /timings/last_command /plan/request/measures \
         /plan/request/precision /plan/request/center /plan/request/bandwidth /plan/request/bootstrap/level \
         /plan/shape/samples /plan/device /plan/memory /plan/tile /plan/resample_batch /inputs/zoo /inputs/against \
         /inputs/read/pool /fingerprints/0/sample_hash /layers/0/model /skipped /health/0/duplicate_rows /device /seed \
         /intervals/cka /undefined/cka",
    );
    has(
        &sandbox
            .ok(&format!(
                "compare {x} rdm.npy --rdm y -m rsa --bootstrap 5 --permutations 3 --json"
            ))
            .stdout,
        &"score mean ci_low ci_high std ci_level n_bootstraps method seed p_value chance_mean n_permutations"
            .split(' ')
            .map(|key| format!("/rsa-cosine-spearman/{key} "))
            .collect::<String>(),
    );
}

#[test]
fn a_folder_of_format_1_opens_whole() {
    let sandbox = Sandbox::new();
    let folder = repository("tests/data/format-1");
    for file in folder.read_dir().unwrap().flatten() {
        sandbox.write(
            &format!("old/{}", file.file_name().display()),
            std::fs::read(file.path()).unwrap(),
        );
    }
    assert!(sandbox.ok("status old").stdout.starts_with("finished"));
    assert!(sandbox.ok("merge old").stderr.contains("no variance"));
    sandbox.ok("report old");
    let exported = sandbox.ok("export old").stdout;
    for measure in ["cka", "rsa-cosine-spearman"] {
        let [score, low, high, std] = ["", ".ci_low", ".ci_high", ".std"]
            .map(|part| sandbox.matrix(&format!("old/{measure}{part}.npy"))[(2, 0)]);
        assert!(
            exported.contains(&format!("\n{measure},net,c,other,y,{score},,{low},{high},{std}")),
            "{exported}"
        );
    }
    assert!(exported.contains("\ncka,net,b,other,y,,no variance,,,"));
}
