//! How a run was made, as a paragraph for a paper.

use repsim_core::{Measure, as_flag, counted};
use repsim_engine::results::Record;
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
    let pairs = layers.iter().filter_map(|layer| Some((&layer.extraction.as_ref()?.pooling, &layer.name)));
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
    let models = arrays.chunk_by(|a, b| a.model == b.model && source(a) == source(b)).filter_map(|layers| {
        let extraction = layers[0].extraction.as_ref()?;
        Some((format!("in {}, and took {}", extraction.dtype, poolings(layers)), extraction.source()))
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
    match (dependence.groups().map(|groups| groups.len()), dependence.is_time_series()) {
        (Some(count), true) => Some(format!("The stimuli formed {count} time series.")),
        (Some(count), false) => {
            Some(format!("The stimuli formed {count} groups, within which they depend on each other."))
        }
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
    format!("{shuffles}{}", dependence.test().map_or("", |_| ", which kept the test set apart"))
}

pub fn paragraph(record: &Record) -> String {
    let (plan, read, (rows, columns), [models, targets]) =
        (&record.frozen.plan, &record.frozen.inputs.read, record.layers(), record.models());
    let (request, options) = (&plan.request, json!(plan.request));
    let others = match plan.shape.against {
        0 => "with each other".into(),
        _ if plan.shape.subjects => {
            format!("with {} in {}", counted(columns.len(), "subject"), counted(targets.len(), "target"))
        }
        _ => format!("with {} of {}", counted(columns.len(), "layer"), counted(targets.len(), "other model")),
    };
    let mut sentences = vec![format!(
        "We compared {} of {} {others}, on {} stimuli.",
        counted(rows.len(), "layer"),
        counted(models.len(), "model"),
        plan.shape.samples
    )];
    sentences.extend(extraction(&record.frozen.manifest.arrays));
    let dependence = &plan.dependence();
    sentences.extend(design(dependence));
    sentences.extend(read.standardize.then(|| "Every feature was first given mean 0 and variance 1.".into()));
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
        let settings = if settings.is_empty() { settings } else { format!(" with {settings}") };
        // A source is its authors, its year and then its title.
        let source = about.source.split_inclusive(')').next().unwrap_or_default();
        let method = record.intervals.get(&measure.to_string());
        let intervals = request.intervals().zip(method).map(|((level, resamples), method)| {
            format!(" Its {level}% intervals come from {}.", resampling(dependence, *method, resamples))
        });
        let validation = if *measure == Measure::Ridge { validation(dependence) } else { String::new() };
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
    if plan.shape.subjects {
        sentences.push(
            "To compare models, we scored each subject at the layer that the other subjects preferred, and took two-sided \
             paired t tests with Holm's correction. Noise ceilings for RSA follow Nili et al. (2014), and for other measures \
             are the mean score between two subjects."
                .into(),
        );
    }
    let seed = record.seed.map_or(String::new(), |seed| format!(", with seed {seed}"));
    sentences.push(format!(
        "The scores were computed in {} by repsim {}, on {}{seed}.",
        request.precision, record.frozen.version, record.device
    ));
    sentences.join(" ")
}
