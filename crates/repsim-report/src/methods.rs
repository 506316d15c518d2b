//! How a run was made, as a paragraph for a paper.

use repsim_core::{Measure, as_flag, counted};
use repsim_engine::results::{Over, Ranking, Record};
use repsim_engine::{Dependence, IntervalMethod, ResampledUnit, Resampler};
use repsim_io::{ArrayManifest, listed};
use serde_json::json;

/// The values of each key, with the keys in the order that they first appear.
fn grouped<K: PartialEq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups = Vec::<(K, Vec<V>)>::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}

fn pooling_in_words(pooling: &str) -> &str {
    match pooling {
        "mean" => "the mean over tokens or positions",
        "mean-without-first" => "the mean over tokens without the first token",
        "first" => "the first token",
        "last" => "the last token",
        "flatten" => "all tokens or positions side by side",
        "none" => "the output without pooling",
        other => other,
    }
}

/// What was taken of one model's layers. Only the layers that differ from most are named.
fn poolings(layers: &[ArrayManifest]) -> String {
    let pairs = layers
        .iter()
        .filter_map(|layer| Some((&layer.extraction.as_ref()?.pooling, &layer.name)));
    let mut groups = grouped(pairs);
    groups.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let mut text = format!("{} of each layer", pooling_in_words(groups[0].0));
    for (pooling, names) in &groups[1..] {
        text += &format!(", but {} of {}", pooling_in_words(pooling), listed(names.iter()));
    }
    text
}

/// One sentence for all models that were extracted in the same way.
fn extraction(arrays: &[ArrayManifest]) -> Vec<String> {
    let source = |array: &ArrayManifest| array.extraction.as_ref().map(|extraction| extraction.source());
    let models = arrays
        .chunk_by(|a, b| a.model == b.model && source(a) == source(b))
        .filter_map(|layers| {
            let extraction = layers[0].extraction.as_ref()?;
            Some((
                format!("in {}, and took {}", extraction.dtype, poolings(layers)),
                extraction.source(),
            ))
        });
    let sentence = |(treatment, mut sources): (String, Vec<String>)| {
        sources.sort();
        sources.dedup();
        format!("We ran {} {treatment}.", sources.join(", "))
    };
    grouped(models).into_iter().map(sentence).collect()
}

/// What was declared of the stimuli, unless they were taken as independent.
fn design(dependence: &Dependence) -> Option<String> {
    match (
        dependence.groups().map(|groups| groups.len()),
        dependence.is_time_series(),
    ) {
        (Some(count), true) => Some(format!("The stimuli formed {count} time series.")),
        (Some(count), false) => Some(format!(
            "The stimuli formed {count} groups, within which they depend on each other."
        )),
        (None, true) => Some("The stimuli formed one time series.".into()),
        (None, false) => None,
    }
}

/// How `ridge` was validated, unless its folds say it all.
fn validation(dependence: &Dependence) -> String {
    let unit = match (dependence.groups(), dependence.is_time_series()) {
        (Some(_), _) => "group",
        (None, true) => "block of consecutive stimuli",
        (None, false) => "stimulus",
    };
    let held_out = match dependence.test() {
        Some(test) => {
            let count = test.iter().filter(|&&is_tested| is_tested).count();
            format!("It was scored on a fixed test set of {count} stimuli")
        }
        None if dependence.is_independent() => return String::new(),
        None => format!("Its {} folds kept each {unit} whole", dependence.fold_count()),
    };
    format!(" {held_out}, and its penalties were chosen by leaving out one {unit} at a time.")
}

fn resampling(dependence: &Dependence, method: IntervalMethod, resamples: usize) -> String {
    let resampler = Resampler::new(dependence);
    let deletions = resampler.deletions();
    match (method, resampler.unit) {
        (IntervalMethod::Jackknife, ResampledUnit::Row) => {
            format!("a jackknife over {deletions} groups of stimuli")
        }
        (IntervalMethod::Jackknife, ResampledUnit::Group) => {
            format!("a jackknife of {deletions} deletions of whole groups")
        }
        (_, ResampledUnit::Block) => format!("a jackknife over {deletions} blocks of consecutive stimuli"),
        (_, ResampledUnit::Group) => format!("{resamples} bootstrap resamples of whole groups"),
        (IntervalMethod::Percentile, _) => format!("{resamples} bootstrap resamples of the stimuli"),
        _ => format!(
            "{resamples} bootstrap resamples of the stimuli, which never pair a stimulus with its own copy"
        ),
    }
}

fn shuffling(dependence: &Dependence, has_labelled_folds: bool) -> String {
    let shuffles = match (dependence.groups(), dependence.is_time_series()) {
        (Some(_), true) => "circular shifts within each time series",
        (None, true) => "circular shifts of the time series",
        (Some(_), false) => "shuffles of whole groups among those of the same size",
        (None, false) if has_labelled_folds => "shuffles of the stimuli within their folds",
        (None, false) => "shuffles of the stimuli",
    };
    format!(
        "{shuffles}{}",
        dependence
            .test()
            .map_or("", |_| ", which kept the test set apart")
    )
}

/// The tests that a report's rankings hold.
#[derive(Default)]
pub struct RankingTests {
    /// `None` if no ranking has tests.
    over: Option<Over>,
    chooses_layers: bool,
    leaves_out_layers: bool,
    compares_models: bool,
    tests_against_chance: bool,
}

impl RankingTests {
    pub fn include(&mut self, ranking: &Ranking) {
        self.over = self.over.or(ranking.over);
        self.chooses_layers |= ranking.chooses_layers;
        self.leaves_out_layers |= ranking.leaves_out_layers;
        self.compares_models |= !ranking.comparisons.is_empty();
        self.tests_against_chance |= ranking.models.iter().any(|ranked| ranked.p_chance.is_some());
    }

    fn sentences(&self) -> Vec<String> {
        let source = match self.over {
            None => return Vec::new(),
            Some(Over::Subjects) => "over subjects, for these stimuli",
            Some(Over::Both) => {
                "over subjects and stimuli together, with variances after Schütt et al. (2023)"
            }
            Some(_) => "over stimuli, from the resamples",
        };
        let mut sentences = vec![format!("The rankings' tests and intervals are {source}.")];
        if self.compares_models {
            sentences.push(if self.chooses_layers {
                "To compare two models, we asked whether some layer of one is closer than every layer of the other. The \
                 statistic was the largest, over the first model's layers, of the least paired t over the other's. Its \
                 two-sided p-value came from simulated errors with the layers' correlations, with Holm's correction over \
                 all pairs of models."
                    .into()
            } else {
                "We compared them by two-sided paired t tests, with Holm's correction over all pairs.".into()
            });
        }
        if self.tests_against_chance {
            let test = if self.chooses_layers {
                "the largest t over its layers"
            } else {
                "a t test"
            };
            sentences.push(format!(
                "We tested each against chance by {test}, one-sided, with Holm's correction."
            ));
        }
        if self.chooses_layers {
            sentences
                .push("The interval of a model's best layer is simultaneous over all its layers.".into());
        }
        if self.leaves_out_layers {
            sentences
                .push("Layers that had no score in too many resamples were left out of the tests.".into());
        }
        sentences
    }
}

/// The second side, such as "2 targets of 12 subjects", if the run has one.
fn second_side(record: &Record) -> Option<String> {
    let shape = &record.frozen.plan.shape;
    let targets = shape.sides()[1];
    let sizes = targets.iter().map(|target| target.len());
    let fewest = sizes.clone().min().filter(|_| shape.against > 0)?;
    let most = sizes.max()?;
    Some(if shape.subjects {
        let start = if fewest < most {
            format!("{fewest} to ")
        } else {
            String::new()
        };
        format!(
            "{} of {start}{}",
            counted(targets.len(), "target"),
            counted(most, "subject")
        )
    } else {
        format!(
            "{} of {}",
            counted(shape.against, "layer"),
            counted(targets.len(), "other model")
        )
    })
}

fn first_side(record: &Record) -> String {
    format!(
        "{} of {}",
        counted(record.layers().0.len(), "layer"),
        counted(record.models()[0].len(), "model")
    )
}

/// What was compared with what.
pub fn size(record: &Record) -> String {
    first_side(record) + &second_side(record).map_or(String::new(), |side| format!(" against {side}"))
}

pub fn paragraph(record: &Record, tests: &RankingTests) -> String {
    let plan = &record.frozen.plan;
    let read = &record.frozen.inputs.read;
    let request = &plan.request;
    let options = json!(request);
    let others = second_side(record).unwrap_or("each other".into());
    let mut sentences = vec![format!(
        "We compared {} with {others}, on {} stimuli.",
        first_side(record),
        plan.shape.samples
    )];
    sentences.extend(extraction(&record.frozen.manifest.arrays));
    let dependence = &plan.dependence();
    sentences.extend(design(dependence));
    sentences.extend(
        read.standardize
            .then(|| "Every feature was first given mean 0 and variance 1.".into()),
    );
    for measure in record.measures() {
        let about = measure.about();
        let setting = |name: &&str| match &options[name] {
            _ if *name == "folds" && (dependence.test().is_some() || !dependence.is_independent()) => None,
            value if value.is_array() => Some(format!("{name} from the samples' groups")),
            value if value.is_boolean() => {
                (*value == false && *name != "per_target").then(|| as_flag(name, Some("false")))
            }
            value => Some(format!("{name} = {value}")),
        };
        let settings = Vec::from_iter(about.options.iter().filter_map(setting)).join(", ");
        let settings = if settings.is_empty() {
            settings
        } else {
            format!(" with {settings}")
        };
        // A source is its authors, its year and then its title.
        let source = about.source.split_inclusive(')').next().unwrap_or_default();
        let method = record.intervals.get(&measure.to_string());
        let intervals = request
            .intervals()
            .zip(method)
            .map(|((level, resamples), method)| {
                format!(
                    " Its {level}% intervals come from {}.",
                    resampling(dependence, *method, resamples)
                )
            });
        let validation = if *measure == Measure::Ridge {
            validation(dependence)
        } else {
            String::new()
        };
        sentences.push(format!(
            "We measured {measure}{settings}, after {source}.{validation}{}",
            intervals.unwrap_or_default()
        ));
    }
    if let Some(shuffles) = request.shuffles() {
        let kind = shuffling(dependence, request.folds.by_groups().is_some());
        let is_corrected = record.parts().contains(&"p_adjusted");
        let correction = ", and corrected for all pairs of layers of two models by the most extreme score of each shuffle (Westfall and Young 1993)";
        sentences.push(format!(
            "We tested each score against {shuffles} {kind}{}.",
            if is_corrected { correction } else { "" }
        ));
    }
    sentences.extend(tests.sentences());
    if plan.shape.subjects {
        sentences.push(
            "Noise ceilings for RSA follow Nili et al. (2014), and for other measures are the mean score between two subjects."
                .into(),
        );
    }
    let seed = record
        .seed
        .map_or(String::new(), |seed| format!(", with seed {seed}"));
    sentences.push(format!(
        "The scores were computed in {} by repsim {}, on {}{seed}.",
        request.precision, record.frozen.version, record.device
    ));
    sentences.join(" ")
}
