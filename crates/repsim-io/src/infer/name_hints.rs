//! What the name of a column or an array suggests about its values: ids, an index, or perhaps no feature.

/// The words of a name in lower case: `imageID`, `image_id` and `Image Id` all give `image` and `id`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
        previous = c;
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

/// Whether `list` has `word`, either as it is or without a plural's s.
pub fn is_among(word: &str, list: &[&str]) -> bool {
    list.contains(&word) || list.contains(&word.trim_end_matches('s'))
}

/// A name's words, in the forms that the rules look at. Each is empty for a name without letters or digits.
struct NameWords {
    /// All words without separators.
    joined: String,
    first: String,
    last: String,
    count: usize,
}

impl NameWords {
    fn of(name: &str) -> Self {
        let words = words(name);
        Self {
            joined: words.concat(),
            first: words.first().cloned().unwrap_or_default(),
            last: words.last().cloned().unwrap_or_default(),
            count: words.len(),
        }
    }

    /// pandas names a column without a header `Unnamed: 0`, which is mostly its own index.
    fn is_pandas_index(&self) -> bool {
        self.first == "unnamed"
    }
}

/// How surely a name says that its values name the stimuli, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdNameConfidence {
    /// The name says nothing.
    None,
    /// The values describe the rows in some other way, as with `class`, or name something else, as with `voxel_id`.
    Describes,
    /// As with `image` or `nsdId`.
    Likely,
    /// As with `id` or `stimulus`.
    Sure,
}

const SURE_ID_NAMES: [&str; 9] = [
    "id",
    "stimuli",
    "stimulus",
    "stim",
    "name",
    "filename",
    "stimulusid",
    "stimid",
    "imageid",
];
const LIKELY_ID_NAMES: [&str; 20] = [
    "uid",
    "item",
    "image",
    "img",
    "file",
    "path",
    "filepath",
    "word",
    "sentence",
    "text",
    "key",
    "sample",
    "condition",
    "cond",
    "concept",
    "stimulusname",
    "imagename",
    "imagepath",
    "prompt",
    "rowname",
];
const DESCRIPTOR_NAMES: [&str; 17] = [
    "index",
    "idx",
    "row",
    "label",
    "class",
    "category",
    "target",
    "trial",
    "subject",
    "participant",
    "session",
    "run",
    "fold",
    "split",
    "block",
    "repetition",
    "group",
];
/// Things that have ids and names too, as in `voxel_id` and `layer_name`, and are no stimuli.
const OTHER_THINGS: [&str; 10] = [
    "layer", "voxel", "unit", "neuron", "feature", "channel", "roi", "model", "input", "token",
];

/// How surely the name of a column or an array says that it holds the ids.
pub fn name_confidence(name: &str) -> IdNameConfidence {
    let name = NameWords::of(name);
    let ends_as_ids = is_among(&name.last, &["id", "name"]);
    // `voxel_id` and `subject_name` end as ids do, but their first word says that they name no stimuli.
    let is_of_other_things = is_among(&name.first, &OTHER_THINGS) || is_among(&name.first, &DESCRIPTOR_NAMES);
    // `indice` is `indices` without its s.
    let ends_as_index = is_among(&name.last, &["id", "idx", "index", "indice", "label"]);

    if is_among(&name.joined, &SURE_ID_NAMES) {
        IdNameConfidence::Sure
    } else if is_among(&name.joined, &LIKELY_ID_NAMES) || (ends_as_ids && !is_of_other_things) {
        IdNameConfidence::Likely
    } else if is_among(&name.joined, &DESCRIPTOR_NAMES) || ends_as_index || name.is_pandas_index() {
        IdNameConfidence::Describes
    } else {
        IdNameConfidence::None
    }
}

const INDEX_NAMES: [&str; 4] = ["idx", "index", "label", "labels"];

/// Whether a column of this name is surely an index or labels, even if its values are not whole numbers.
pub fn is_an_index(name: &str) -> bool {
    let name = NameWords::of(name);
    INDEX_NAMES.contains(&name.joined.as_str()) || name.is_pandas_index() || name.last == "id"
}

const AMBIGUOUS_NAMES: [&str; 9] = [
    "class",
    "category",
    "condition",
    "target",
    "sample",
    "stimulus",
    "trial",
    "row",
    "total",
];
const TIME_WORDS: [&str; 3] = ["time", "timestamp", "onset"];

/// Whether a column of this name may hold a label or a time, though it could be a feature too.
pub fn may_be_no_feature(name: &str) -> bool {
    let name = NameWords::of(name);
    // A time may have one more word, such as its unit in `time_ms`.
    let is_a_time = name.count <= 2 && TIME_WORDS.contains(&name.first.as_str());
    AMBIGUOUS_NAMES.contains(&name.joined.as_str()) || is_a_time || INDEX_NAMES.contains(&name.last.as_str())
}

const SPLIT_WORDS: [&str; 14] = [
    "train",
    "training",
    "test",
    "testing",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "holdout",
    "heldout",
    "held-out",
    "true",
    "false",
];

/// Whether a label, such as `train` or `test`, marks a split into training and test sets, and no group.
pub fn marks_a_split(label: &str) -> bool {
    SPLIT_WORDS
        .iter()
        .any(|word| word.eq_ignore_ascii_case(label.trim()))
}
