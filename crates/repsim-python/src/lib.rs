//! The native part of the Python package `repsim_rs`. Its Python half checks and names the arguments.

mod arrays;
mod settings;
mod supervise;

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use numpy::{IntoPyArray, PyReadonlyArray2, ToPyArray};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use repsim::{
    About, ArrayManifest, Error, Matrix, Measure, MeasureOption, Precision, RankOptions, Ranked, Ranking,
    ReportOptions, Results, Run, ZooBuilder,
};

use arrays::{Array, Side, Tree};
use settings::{Settings, as_keyword};
use supervise::{raise, supervise};

/// For each measure: its name, its matrices by part, and why each row and then each column has no score.
type Matrices<'py> = Vec<(String, Bound<'py, PyDict>, Vec<Option<String>>)>;
/// A layer's model, name, depth and tags.
type Described = (String, String, usize, BTreeMap<String, String>);
/// The layers, the matrices, the warnings as (kind, message), the notes, and `run.json`.
type Finished<'py> = (
    Vec<Described>,
    Matrices<'py>,
    Vec<(String, String)>,
    Vec<String>,
    String,
);

fn finished<'py>(py: Python<'py>, results: &Results) -> PyResult<Finished<'py>> {
    let convert = |&measure| {
        let parts = PyDict::new(py);
        let scored = results.scores(measure).map_err(raise)?;
        parts.set_item("score", scored.values().to_pyarray(py))?;
        for (name, values) in [results.details(measure), results.other_parts(measure)]
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .map_err(raise)?
            .concat()
        {
            parts.set_item(name, values.into_pyarray(py))?;
        }
        if let Some(chance) = scored.get(0, 0).and_then(|score| score.chance) {
            parts.set_item("n_permutations", chance.permutations)?;
            parts.set_item("seed", chance.seed)?;
        }
        if let Some(interval) = scored.get(0, 0).and_then(|score| score.interval) {
            parts.set_item("method", interval.method.to_string())?;
            parts.set_item("seed", interval.seed)?;
        }
        let (rows, columns) = scored.values().dim();
        let reasons = (0..rows)
            .map(|row| scored.row_undefined(row))
            .chain((0..columns).map(|column| scored.column_undefined(column)));
        Ok((
            measure.to_string(),
            parts,
            reasons
                .map(|reason| reason.map(|reason| reason.to_string()))
                .collect(),
        ))
    };
    let arrays = results.manifest().arrays.iter().zip(results.depths());
    let names =
        arrays.map(|(array, depth)| (array.model.clone(), array.name.clone(), depth, array.tags.clone()));
    let warnings = results.warnings().into_iter().map(|warning| {
        (
            format!("{:?}", warning.kind()).to_lowercase(),
            warning.spelled(as_keyword),
        )
    });
    Ok((
        names.collect(),
        results.measures().iter().map(convert).collect::<PyResult<_>>()?,
        warnings.collect(),
        results.notes().to_vec(),
        results.record(),
    ))
}

fn builder<'a>(
    zoo: &'a Side,
    against: Option<&'a Side>,
    settings: &Settings,
) -> repsim::Result<ZooBuilder<'a>> {
    let builder = match zoo {
        Side::Tree(tree) => settings.reading()?.tree(tree.activations()?),
        Side::Paths(paths) => settings.reading()?.files(paths),
    };
    Ok(match against {
        Some(Side::Tree(tree)) => builder.against_tree(tree.activations()?),
        Some(Side::Paths(paths)) => builder.against_files(paths),
        None => builder,
    })
}

/// Scores a zoo, into a resumable folder if `out` names one. `progress` gets each step's name and share.
#[pyfunction]
fn score<'py>(
    py: Python<'py>,
    zoo: Side<'py>,
    against: Option<Side<'py>>,
    out: Option<PathBuf>,
    settings: &str,
    progress: Option<Py<PyAny>>,
) -> PyResult<Finished<'py>> {
    let settings = Settings::parse(settings).map_err(raise)?;
    let builder = builder(&zoo, against.as_ref(), &settings).map_err(raise)?;
    let results = supervise(py, &settings, progress, |options| {
        out.iter()
            .fold(Run::new(&builder.open()?), Run::out)
            .measures(settings.measures.clone())
            .extend(settings.extend)
            .options(options)
            .score()
    })?;
    finished(py, &results)
}

/// What the axes of each layer are, by its name. It fails where scoring would.
#[pyfunction]
fn axes(zoo: Tree, settings: &str) -> PyResult<HashMap<String, Vec<&'static str>>> {
    let open = || {
        Settings::parse(settings)?
            .reading()?
            .tree(zoo.activations()?)
            .open()
    };
    let opened = open().map_err(raise)?;
    let names = |array: &ArrayManifest| array.axes.iter().map(|axis| axis.name()).collect();
    Ok(opened
        .manifest()
        .arrays
        .iter()
        .map(|array| (array.name.clone(), names(array)))
        .collect())
}

/// Results as Python holds them: their record, and their matrices by the names of their files.
#[derive(FromPyObject)]
struct Held<'py>(String, HashMap<String, PyReadonlyArray2<'py, f64>>);

impl Held<'_> {
    fn results(&self) -> PyResult<Results> {
        let matrix = |measure: Measure, part: Option<&str>| {
            let name = part.map_or(measure.to_string(), |part| format!("{measure}.{part}"));
            let found = self
                .1
                .get(&name)
                .ok_or_else(|| Error::input(format!("the results have lost {name}")))?;
            Ok(found.as_array().to_owned())
        };
        Results::restore(&self.0, matrix).map_err(raise)
    }
}

#[pyfunction]
fn save(py: Python, held: Held, folder: PathBuf) -> PyResult<()> {
    let results = held.results()?;
    py.detach(|| results.save(folder)).map_err(raise)
}

fn parsed<T: FromStr<Err = Error>>(name: &str) -> PyResult<T> {
    name.parse().map_err(raise)
}

#[pyfunction]
fn report(
    py: Python,
    held: Held,
    page: PathBuf,
    range: Option<[f64; 2]>,
    over: Option<&str>,
) -> PyResult<Vec<PathBuf>> {
    let results = held.results()?;
    let options = ReportOptions::new().over(over.map(parsed).transpose()?);
    let options = range.into_iter().fold(options, ReportOptions::range);
    py.detach(|| results.save_report_with(page, &options))
        .map_err(raise)
}

/// The fields of Python's `Summary`. A figure that the run lacks is NaN.
#[pyfunction]
fn summary<'py>(py: Python<'py>, held: Held, measure: &str, rule: &str) -> PyResult<Bound<'py, PyDict>> {
    let summary = held
        .results()?
        .summary(parsed(measure)?, parsed(rule)?)
        .map_err(raise)?;
    let fields = PyDict::new(py);
    let figures = [
        (
            "ci_low",
            summary.intervals.as_ref().map(|all| all.mapv(|[low, _]| low)),
        ),
        (
            "ci_high",
            summary.intervals.as_ref().map(|all| all.mapv(|[_, high]| high)),
        ),
        (
            "chance_mean",
            summary.chances.as_ref().map(|all| all.mapv(|chance| chance.mean)),
        ),
        (
            "p_value",
            summary
                .chances
                .as_ref()
                .map(|all| all.mapv(|chance| chance.p_value)),
        ),
        (
            "calibrated",
            summary
                .chances
                .as_ref()
                .map(|all| all.mapv(|chance| chance.calibrated)),
        ),
    ];
    for (name, values) in figures {
        fields.set_item(
            name,
            values
                .unwrap_or_else(|| summary.values.mapv(|_| f64::NAN))
                .into_pyarray(py),
        )?;
    }
    fields.set_item("rows", summary.rows)?;
    fields.set_item("columns", summary.columns)?;
    fields.set_item("description", summary.description)?;
    fields.set_item("values", summary.values.into_pyarray(py))?;
    Ok(fields)
}

/// The keywords of Python's `Results.rank`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct RankKeywords {
    by: String,
    model: Option<String>,
    over: Option<String>,
    top: Option<usize>,
}

/// One target's ranking, and what only its figures show.
#[derive(IntoPyObject)]
struct RankingParts {
    target: String,
    json: String,
    /// For each model, its layers' means and their standard errors.
    by_depth: Vec<Vec<[f64; 2]>>,
    above_chance: Vec<bool>,
    beaten_ranks: Vec<String>,
    captions: Vec<String>,
    ceiling_captions: Vec<String>,
}

impl RankingParts {
    fn of(ranking: &Ranking) -> Self {
        let curve = |ranked: &Ranked| {
            ranked
                .by_depth
                .iter()
                .map(|layer| [layer.mean, layer.sem])
                .collect()
        };
        Self {
            target: ranking.target.clone(),
            json: serde_json::json!(ranking).to_string(),
            by_depth: ranking.models.iter().map(curve).collect(),
            above_chance: ranking.models.iter().map(Ranked::is_above_chance).collect(),
            beaten_ranks: ranking.beaten_ranks(),
            captions: ranking.captions(),
            ceiling_captions: ranking.ceiling_captions(),
        }
    }
}

#[pyfunction]
fn rank(py: Python, held: Held, measure: &str, keywords: RankKeywords) -> PyResult<Vec<RankingParts>> {
    let results = held.results()?;
    let measure = parsed(measure)?;
    let over = keywords.over.as_deref().map(parsed).transpose()?;
    let options = RankOptions::new()
        .by(parsed(&keywords.by)?)
        .over(over)
        .top(keywords.top);
    let rankings = py.detach(|| match &keywords.model {
        Some(name) => results
            .rank_against(measure, options, name)
            .map(|ranking| vec![ranking]),
        None => results.rank(measure, options),
    });
    Ok(rankings.map_err(raise)?.iter().map(RankingParts::of).collect())
}

/// For each depth in a model of so many layers, the matching depth in one of `target_layers`.
#[pyfunction]
fn matched_depths(layers: NonZeroUsize, target_layers: NonZeroUsize) -> Vec<usize> {
    (0..layers.get())
        .map(|depth| repsim::matched_depth(depth, layers.get(), target_layers.get()))
        .collect()
}

#[derive(IntoPyObject)]
struct AboutMeasure {
    name: String,
    title: String,
    symmetric: bool,
    direction: Option<&'static str>,
    higher_is_closer: bool,
}

#[pyfunction]
#[pyo3(signature = (measure, are_all_rdms = false))]
fn about(measure: &str, are_all_rdms: bool) -> PyResult<AboutMeasure> {
    let measure: Measure = parsed(measure)?;
    let About {
        symmetric,
        direction,
        higher_is_closer,
        ..
    } = measure.about();
    Ok(AboutMeasure {
        name: measure.to_string(),
        title: measure.title(are_all_rdms),
        symmetric,
        direction,
        higher_is_closer,
    })
}

#[pyfunction]
fn load(py: Python<'_>, folder: PathBuf) -> PyResult<Finished<'_>> {
    finished(py, &py.detach(|| Results::load(&folder)).map_err(raise)?)
}

#[pyfunction]
fn matrix<'py>(
    py: Python<'py>,
    kind: &str,
    x: Array<'py>,
    w: Array<'py>,
    omega: Option<PyReadonlyArray2<f64>>,
    settings: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let settings = Settings::parse(settings).map_err(raise)?;
    let mut matrix = Matrix::new(kind.parse().map_err(raise)?);
    matrix = settings.sigma.into_iter().fold(matrix, Matrix::sigma);
    matrix = settings.sigmas.clone().into_iter().fold(matrix, Matrix::sigmas);
    matrix = settings
        .relevances
        .clone()
        .into_iter()
        .fold(matrix, Matrix::relevances);
    matrix = omega
        .map(|omega| omega.as_array().to_owned())
        .into_iter()
        .fold(matrix, Matrix::omega);
    let x = x.activations();
    let w = Some(w.activations());
    Ok(match settings.precision {
        Precision::F64 => supervise(py, &settings, None, |options| {
            repsim::matrix_of::<f64>(&matrix, x, w, &options)
        })?
        .into_pyarray(py)
        .into_any(),
        _ => supervise(py, &settings, None, |options| {
            repsim::matrix_of::<f32>(&matrix, x, w, &options)
        })?
        .into_pyarray(py)
        .into_any(),
    })
}

#[pyfunction]
fn release_gpu_memory(py: Python) -> PyResult<()> {
    py.detach(repsim::cuda::release_memory).map_err(raise)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add(
        "MEASURE_OPTIONS",
        Vec::from_iter(MeasureOption::all().iter().map(|option| option.name)),
    )?;
    module.add_function(wrap_pyfunction!(score, module)?)?;
    module.add_function(wrap_pyfunction!(load, module)?)?;
    module.add_function(wrap_pyfunction!(axes, module)?)?;
    module.add_function(wrap_pyfunction!(save, module)?)?;
    module.add_function(wrap_pyfunction!(report, module)?)?;
    module.add_function(wrap_pyfunction!(summary, module)?)?;
    module.add_function(wrap_pyfunction!(rank, module)?)?;
    module.add_function(wrap_pyfunction!(matched_depths, module)?)?;
    module.add_function(wrap_pyfunction!(about, module)?)?;
    module.add_function(wrap_pyfunction!(release_gpu_memory, module)?)?;
    module.add_function(wrap_pyfunction!(matrix, module)?)
}
