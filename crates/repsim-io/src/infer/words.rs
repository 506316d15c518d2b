//! What the name of a column or an array, or a label, suggests.

/// The words of a name in lower case: `imageID`, `image_id` and `Image Id` have the same.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut last = ' ';
    for c in name.chars() {
        spaced.extend((c.is_uppercase() && last.is_lowercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
        last = c;
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

/// Whether a list has a word, or its singular.
pub fn is_among(word: &str, list: &[&str]) -> bool {
    list.contains(&word) || list.contains(&word.trim_end_matches('s'))
}

/// How surely a name says that its values name the stimuli, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IdNameConfidence {
    None,
    /// They describe the rows in some other way, or name something else.
    Describes,
    Likely,
    Sure,
}

const SURE: [&str; 9] = [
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
const LIKELY: [&str; 20] = [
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
const DESCRIBES: [&str; 17] = [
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

/// What the name of a column or an array says.
pub fn name_confidence(name: &str) -> IdNameConfidence {
    let words = words(name);
    let whole = words.concat();
    let last = words.last().map_or("", |word| word);
    let is_of_others = || {
        let others = [
            "layer", "voxel", "unit", "neuron", "feature", "channel", "roi", "model", "input", "token",
        ];
        is_among(&words[0], &others) || is_among(&words[0], &DESCRIBES)
    };
    match () {
        () if is_among(&whole, &SURE) => IdNameConfidence::Sure,
        () if is_among(&whole, &LIKELY) => IdNameConfidence::Likely,
        () if is_among(last, &["id", "name"]) && !is_of_others() => IdNameConfidence::Likely,
        () if is_among(&whole, &DESCRIBES) || is_among(last, &["id", "idx", "index", "indice", "label"]) => {
            IdNameConfidence::Describes
        }
        () if words.first().is_some_and(|word| word == "unnamed") => IdNameConfidence::Describes,
        () => IdNameConfidence::None,
    }
}

/// Whether a name is that of an index or a label and nothing else, even over values that are not whole.
pub fn is_an_index(name: &str) -> bool {
    let words = words(name);
    ["idx", "index", "label", "labels"].contains(&&*words.concat())
        || words.first().is_some_and(|first| first == "unnamed")
        || words.last().is_some_and(|last| last == "id")
}

/// Whether a name may be that of a target, a label or a time as well as that of a feature.
pub fn may_be_no_feature(name: &str) -> bool {
    let words = words(name);
    let whole = [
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
    whole.contains(&&*words.concat())
        || words.len() < 3
            && words
                .first()
                .is_some_and(|first| ["time", "timestamp", "onset"].contains(&&**first))
        || words
            .last()
            .is_some_and(|last| ["idx", "index", "label", "labels"].contains(&&**last))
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

/// Whether a label marks a split, and no group.
pub fn marks_a_split(label: &str) -> bool {
    SPLIT_WORDS
        .iter()
        .any(|word| word.eq_ignore_ascii_case(label.trim()))
}

pub const PERSONS: [&str; 4] = ["sub", "subj", "subject", "participant"];
pub const SESSIONS: [&str; 7] = ["ses", "sess", "session", "run", "rep", "repeat", "day"];

/// Whether a name is one of `stems` and a number, as `sub-01` and `Session: 2` are.
pub fn is_numbered(name: &str, stems: &[&str]) -> bool {
    let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
    unnumbered != name && stems.contains(&&*words(unnumbered).concat())
}

/// The parts of a name such as `sub-01_V1`, `S1R2` or `hIT | BE | Session: 1`. A subject or a session keeps its number.
pub fn parts(name: &str) -> Vec<String> {
    if name.contains('|') {
        return name.split('|').map(|part| part.trim().into()).collect();
    }
    let mut parts = Vec::<String>::new();
    for word in name.split(|letter: char| !letter.is_alphanumeric()) {
        let letters = Vec::from_iter(word.chars());
        for run in letters.chunk_by(|a, b| !a.is_ascii_digit() || b.is_ascii_digit()) {
            let counts_something = |last: &&mut String| {
                PERSONS
                    .iter()
                    .chain(&SESSIONS)
                    .any(|stem| last.eq_ignore_ascii_case(stem))
            };
            match parts
                .last_mut()
                .filter(|_| run[0].is_ascii_digit())
                .filter(counts_something)
            {
                Some(last) => last.extend(run),
                None => parts.push(String::from_iter(run)),
            }
        }
    }
    parts
}

/// The runs of letters and of digits in a name such as `BE1`.
pub fn letters_and_digits(name: &str) -> Vec<String> {
    let letters = Vec::from_iter(name.chars());
    let runs = letters
        .chunk_by(|a, b| a.is_alphabetic() && b.is_alphabetic() || a.is_ascii_digit() && b.is_ascii_digit());
    runs.filter(|run| run[0].is_alphanumeric())
        .map(String::from_iter)
        .collect()
}
