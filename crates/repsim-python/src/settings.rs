use std::collections::BTreeMap;

use repsim::{
    Bootstrap, Error, Folds, IntervalMethod, Labels, Measure, Options, Permutations, Precision, RdmSide,
    Result, Samples, Zoo, ZooBuilder,
};
use serde::Deserialize;
use serde_json::Value;

/// A call's keyword arguments, which arrive as JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub measures: Vec<Measure>,
    pub precision: Precision,
    bootstrap: Option<usize>,
    ci: Option<f64>,
    seed: Option<u64>,
    interval: Option<String>,
    permutations: Option<usize>,
    rdm: Option<RdmSide>,
    device: Option<String>,
    threads: Option<usize>,
    memory: Option<String>,
    gpu_memory: Option<String>,
    layers: Vec<String>,
    layer_axis: Option<usize>,
    /// Each is `RULE` or `GLOB=RULE`.
    pool: Vec<String>,
    channels_last: Vec<String>,
    join: bool,
    ids: Option<GivenLabels>,
    intersect: bool,
    similarity: bool,
    similarity_side: Option<RdmSide>,
    /// Each is `NAME,…` or `GLOB=NAME,…`.
    axes: Vec<String>,
    groups: Option<GivenLabels>,
    test: Option<GivenLabels>,
    time_series: bool,
    independent: bool,
    samples: Option<String>,
    standardize: bool,
    skip_bad: bool,
    subjects: bool,
    pub extend: bool,
    pub sigma: Option<f64>,
    pub sigmas: Option<Vec<f64>>,
    pub relevances: Option<Vec<f64>>,
    /// The measures' own options.
    #[serde(flatten)]
    own: BTreeMap<String, Value>,
}

/// A label for each sample, or the file or name that has them.
#[derive(Deserialize)]
#[serde(untagged)]
enum GivenLabels {
    FileOrName(String),
    Values(Vec<String>),
    ById { ids: Vec<String>, labels: Vec<String> },
}

impl From<&GivenLabels> for Labels {
    fn from(given: &GivenLabels) -> Self {
        match given {
            GivenLabels::FileOrName(text) => text.as_str().into(),
            GivenLabels::Values(labels) => Self::of(labels),
            GivenLabels::ById { ids, labels } => Self::ById {
                ids: ids.clone(),
                labels: labels.clone(),
            },
        }
    }
}

impl Settings {
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json)
            .and_then(serde_json::from_value)
            .map_err(Error::input)
    }

    pub fn options(&self) -> Result<Options> {
        let method = self.interval.as_deref().unwrap_or("auto").parse()?;
        let level = self.ci.unwrap_or(0.95);
        let jackknife = (method == IntervalMethod::Jackknife).then(Bootstrap::jackknife);
        let bootstrap = self
            .bootstrap
            .map(Bootstrap::new)
            .or(jackknife)
            .map(|own| own.level(level).method(method));
        let mut options = Options::new()
            .device(self.device.as_deref().unwrap_or("auto").parse()?)
            .precision(self.precision);
        options = self.threads.into_iter().fold(options, Options::threads);
        options = size("memory", &self.memory)?
            .into_iter()
            .fold(options, Options::memory);
        options = size("gpu_memory", &self.gpu_memory)?
            .into_iter()
            .fold(options, Options::gpu_memory);
        options = bootstrap.into_iter().fold(options, Options::bootstrap);
        options = self
            .permutations
            .map(Permutations::new)
            .into_iter()
            .fold(options, Options::permutations);
        options = self.seed.into_iter().fold(options, Options::seed);
        self.own
            .iter()
            .try_fold(options, |options, (name, value)| match value {
                Value::Array(labels) if name == "folds" => Ok(options.folds(Folds::named(&Vec::from_iter(
                    labels.iter().filter_map(Value::as_str),
                )))),
                Value::String(text) => options.set(name, text),
                _ => options.set(name, &value.to_string()),
            })
    }

    pub fn reading<'a>(&self) -> Result<ZooBuilder<'a>> {
        let samples = self
            .samples
            .as_deref()
            .map(|text| Samples::parse(text, self.seed.unwrap_or(0)))
            .transpose()?;
        let mut zoo = Zoo::builder()
            .standardize(self.standardize)
            .skip_bad(self.skip_bad);
        zoo = self.pool.iter().try_fold(zoo, |zoo, rule| zoo.pool_as(rule))?;
        zoo = self.channels_last.iter().fold(zoo, ZooBuilder::channels_last);
        zoo = match &self.ids {
            Some(GivenLabels::FileOrName(name)) => zoo.ids(name),
            Some(GivenLabels::Values(ids) | GivenLabels::ById { labels: ids, .. }) => zoo.id_values(ids),
            None => zoo,
        };
        zoo = zoo
            .join(self.join)
            .intersect(self.intersect)
            .similarity(self.similarity);
        zoo = self
            .similarity_side
            .into_iter()
            .fold(zoo, ZooBuilder::similarity_side);
        zoo = self.axes.iter().fold(zoo, ZooBuilder::axes);
        zoo = self.groups.iter().fold(zoo, ZooBuilder::groups);
        zoo = self.test.iter().fold(zoo, ZooBuilder::test);
        zoo = zoo
            .time_series(self.time_series)
            .independent(self.independent)
            .subjects(self.subjects);
        zoo = self.layers.iter().fold(zoo, ZooBuilder::layers);
        zoo = self.layer_axis.into_iter().fold(zoo, ZooBuilder::layer_axis);
        zoo = self.threads.into_iter().fold(zoo, ZooBuilder::threads);
        zoo = size("memory", &self.memory)?
            .into_iter()
            .fold(zoo, ZooBuilder::memory);
        zoo = samples.into_iter().fold(zoo, ZooBuilder::samples);
        Ok(self.rdm.into_iter().fold(zoo, ZooBuilder::rdm))
    }
}

fn size(name: &str, text: &Option<String>) -> Result<Option<u64>> {
    let size = text.as_deref().map(str::parse::<bytesize::ByteSize>).transpose();
    size.map(|size| size.map(|size| size.as_u64()))
        .map_err(|cause| Error::input(cause).about(name))
}

/// Spells a setting as Python's keyword.
pub fn as_keyword(name: &str, value: Option<&str>) -> String {
    match value {
        None => format!("`{name}`"),
        Some("true") => format!("{name}=True"),
        Some("false") => format!("{name}=False"),
        Some("null") => format!("{name}=None"),
        Some(number) if number.parse::<f64>().is_ok() => format!("{name}={number}"),
        Some(text) => format!("{name}={text:?}"),
    }
}
