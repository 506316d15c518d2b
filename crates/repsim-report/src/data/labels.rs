//! Names that are short enough for a figure, and still differ from each other.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

/// In ems.
const WIDEST: f64 = 19.0;

/// At least a letter's width in ems, in any of the usual sans-serif fonts.
fn letter_width(letter: char) -> f64 {
    match letter {
        'f' | 'i' | 'j' | 'l' | 'r' | 't' | 'I' | '.' | ',' | ':' | '/' | '-' | ' ' | '(' | ')' => 0.42,
        'm' | 'w' | 'M' | 'W' | '@' | '%' => 1.02,
        'a'..='z' | '0'..='9' | '_' => 0.64,
        ' '..='~' => 0.84,
        '\u{10000}'.. => 1.4,
        _ => 1.1,
    }
}

fn width(text: &str) -> f64 {
    text.chars().map(letter_width).sum()
}

/// Those widths, for the scripts that lay the figures out.
pub fn letter_widths() -> Value {
    let ascii = Vec::from_iter(('\0'..='~').map(letter_width));
    json!({"ascii": ascii, "other": letter_width('é'), "emoji": letter_width('\u{1f600}')})
}

/// A name's start and end, and the part around `differs`, in about `kept` characters.
fn shortened(name: &[char], differs: usize, kept: usize) -> String {
    let third = kept / 3;
    let middle = differs
        .saturating_sub(third / 2)
        .max(third)
        .min(name.len().saturating_sub(2 * third));
    let is_kept =
        |at: usize| at < third || (middle..middle + third).contains(&at) || at + third >= name.len();
    let each = name
        .iter()
        .enumerate()
        .filter(|&(at, _)| is_kept(at) || is_kept(at.saturating_sub(1)));
    each.map(|(at, &character)| if is_kept(at) { character } else { '…' })
        .collect()
}

/// A label for each name. A long one keeps the place where it parts from the name that is most like it.
pub fn labels<'a>(names: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, String> {
    // XML has no way to write a control character.
    let shown = |own: char| {
        if own.is_control() || matches!(own, '\u{fffe}' | '\u{ffff}') {
            '\u{fffd}'
        } else {
            own
        }
    };
    let sorted = Vec::from_iter(BTreeMap::from_iter(
        names
            .into_iter()
            .map(|name| (name, Vec::from_iter(name.chars().map(shown)))),
    ));
    let mut labels = BTreeMap::new();
    let mut taken = HashSet::new();
    for (at, (name, characters)) in sorted.iter().enumerate() {
        let neighbours = [at.wrapping_sub(1), at + 1]
            .into_iter()
            .filter_map(|at| sorted.get(at));
        let differs = neighbours
            .map(|(_, other)| characters.iter().zip(other).take_while(|(a, b)| a == b).count())
            .max();
        let shorter = (9..=42)
            .rev()
            .step_by(3)
            .map(|kept| shortened(characters, differs.unwrap_or(0), kept));
        let mut trials = [String::from_iter(characters)].into_iter().chain(shorter);
        let label = trials.find(|label| width(label) <= WIDEST).unwrap_or_default();
        let mut numbered = [label.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{label} ({number})")));
        labels.extend(
            numbered
                .find(|label| taken.insert(label.clone()))
                .map(|label| (*name, label)),
        );
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_what_tells_them_apart() {
        let names = ["0100", "0200", "9100"]
            .map(|step| format!("vit_large_patch14_clip_224-step{step}-laion2b_ft_in12k_in1k_seed0"));
        let found = labels(names.iter().map(String::as_str).chain(["short"]));
        assert!(
            found[&*names[0]].contains("p01")
                && found[&*names[1]].contains("p02")
                && found[&*names[2]].contains("p91")
        );
        assert!(found["short"] == "short" && found.values().all(|label| width(label) <= WIDEST));
    }
}
