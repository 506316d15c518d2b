//! Scores arrays through the library, in one call.

use ndarray::Array2;
use repsim::{
    Activations, Device, Element, Measure, Options, Precision, RdmSide, Results, Run, Score, Zoo, ZooBuilder,
};

/// The default options, on a device and at a precision.
pub fn options(device: Device, precision: Precision) -> Options {
    Options::new().device(device).precision(precision)
}

/// Options for the many small runs of a simulation: one CPU thread, and a fixed memory budget.
pub fn on_one_thread() -> Options {
    Options::new().device(Device::Cpu).threads(1).memory(1 << 30)
}

/// A zoo whose second side holds precomputed RDMs.
pub fn against_rdms<'a>() -> ZooBuilder<'a> {
    Zoo::builder().rdm(RdmSide::Against)
}

/// A zoo whose rows are declared to be independent stimuli.
pub fn independent_rows<'a>() -> ZooBuilder<'a> {
    Zoo::builder().independent(true)
}

/// The score of one pair of layers.
pub fn compare<A: Element, B: Element>(
    x: &Array2<A>,
    y: &Array2<B>,
    measure: Measure,
    options: &Options,
) -> f64 {
    repsim::compare(x.view(), y.view(), measure, options)
        .unwrap()
        .value
}

/// Scores one pair of arrays, which are read with the settings of the empty zoo `reading`. The layers are named `x` and `y`.
pub fn compare_as_read<'a>(
    reading: ZooBuilder<'a>,
    x: impl Into<Activations<'a>>,
    y: impl Into<Activations<'a>>,
    measure: Measure,
    options: &Options,
) -> Score {
    let zoo = reading.array("", "x", x).against_array("", "y", y);
    let results = score_zoo(zoo, &[measure], options.clone());
    results.scores(measure).unwrap().get(0, 0).unwrap()
}

/// Opens a zoo and scores it.
pub fn score_zoo(zoo: ZooBuilder, measures: &[Measure], options: Options) -> Results {
    let zoo = zoo.open().unwrap();
    Run::new(&zoo)
        .measures(measures.to_vec())
        .options(options)
        .score()
        .unwrap()
}

/// The linear CKA of a zoo's first layer with its last. The zoo must open without a warning.
pub fn cka_of_first_and_last(zoo: ZooBuilder) -> f64 {
    let zoo = zoo.open().unwrap();
    assert_eq!(zoo.warnings(), []);

    let results = Run::new(&zoo).measures([Measure::Cka]).score().unwrap();
    let last = zoo.layers().len() - 1;
    results.scores(Measure::Cka).unwrap().values()[(0, last)]
}

/// Linear CKA by the reference implementation.
pub fn reference_cka(x: &Array2<f64>, y: &Array2<f64>) -> f64 {
    repsim_cpu::reference::score(Measure::Cka, x.view(), y.view())
}

/// Scores models, each given as its name and its layers. Any `subjects` make up the target `IT`.
pub fn score_models(
    models: &[(&str, &[Array2<f64>])],
    subjects: &[Array2<f64>],
    measures: &[Measure],
    options: Options,
) -> Results {
    let mut zoo = Zoo::builder();
    for (model, layers) in models {
        for (index, layer) in layers.iter().enumerate() {
            zoo = zoo.array(*model, index.to_string(), layer.view());
        }
    }
    for (index, subject) in subjects.iter().enumerate() {
        zoo = zoo.against_array("IT", index.to_string(), subject.view());
    }
    score_zoo(zoo, measures, options.subjects(!subjects.is_empty()))
}
