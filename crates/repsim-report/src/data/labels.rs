//! Names that are short enough for a figure, and still differ from each other.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};

/// The width of the widest label, in ems.
const WIDEST: f64 = 19.0;
/// A name that is too wide is [cut to three parts](shortened). These are the most and the fewest characters of a part.
const LONGEST_PART: usize = 14;
const SHORTEST_PART: usize = 3;

/// An upper bound on a letter's width in ems, in any of the usual sans-serif fonts.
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

/// The letters' widths, for the scripts that lay the figures out.
pub fn letter_widths() -> Value {
    let ascii = Vec::from_iter(('\0'..='~').map(letter_width));
    json!({"ascii": ascii, "other": letter_width('é'), "emoji": letter_width('\u{1f600}')})
}

/// Three parts of a name, each of `part_length` characters: its start, the part around the index `first_difference`,
/// and its end. An ellipsis stands for each gap between them.
fn shortened(name: &[char], first_difference: usize, part_length: usize) -> String {
    // The middle part is centred on the difference, and then moved clear of the first and the last part.
    let middle_start = first_difference
        .saturating_sub(part_length / 2)
        .max(part_length)
        .min(name.len().saturating_sub(2 * part_length));
    let middle = middle_start..middle_start + part_length;
    let is_kept =
        |index: usize| index < part_length || middle.contains(&index) || index + part_length >= name.len();

    let mut label = String::new();
    for (index, &character) in name.iter().enumerate() {
        let follows_kept_character = is_kept(index.saturating_sub(1));
        if is_kept(index) {
            label.push(character);
        } else if follows_kept_character {
            label.push('…');
        }
    }
    label
}

/// The name itself if it is within `WIDEST`, or else the longest shortened form that is. `first_difference` is the
/// index at which the name first differs from the most similar other name.
fn fitted(name: &[char], first_difference: usize) -> String {
    let whole_name = String::from_iter(name);
    if width(&whole_name) <= WIDEST {
        return whole_name;
    }
    let part_lengths = (SHORTEST_PART..=LONGEST_PART).rev();
    part_lengths
        .map(|part_length| shortened(name, first_difference, part_length))
        .find(|label| width(label) <= WIDEST)
        .unwrap_or_default()
}

/// Replaces the characters that XML has no way to write, such as control characters.
fn printable(character: char) -> char {
    if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') {
        char::REPLACEMENT_CHARACTER
    } else {
        character
    }
}

fn common_prefix_length(a: &[char], b: &[char]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// A label for each name. A long name keeps the characters where it first differs from the most similar name.
/// Labels that would still be equal are numbered.
pub fn labels<'a>(names: impl IntoIterator<Item = &'a str>) -> BTreeMap<&'a str, String> {
    let sorted_names = BTreeSet::from_iter(names);
    let spellings = Vec::from_iter(
        sorted_names
            .iter()
            .map(|name| Vec::from_iter(name.chars().map(printable))),
    );

    let mut labels = BTreeMap::new();
    let mut taken = HashSet::new();
    for (index, name) in sorted_names.into_iter().enumerate() {
        // In sorted order, a name shares its longest prefix with one of its two neighbours.
        let spelling = &spellings[index];
        let previous = spellings[..index].last();
        let next = spellings.get(index + 1);
        let neighbours = previous.into_iter().chain(next);
        let first_difference = neighbours
            .map(|neighbour| common_prefix_length(spelling, neighbour))
            .max()
            .unwrap_or(0);

        let stem = fitted(spelling, first_difference);
        let mut label = stem.clone();
        let mut number = 1;
        while !taken.insert(label.clone()) {
            number += 1;
            label = format!("{stem} ({number})");
        }
        labels.insert(name, label);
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
        let labels = labels(names.iter().map(String::as_str).chain(["short"]));

        assert!(labels[&*names[0]].contains("p01"));
        assert!(labels[&*names[1]].contains("p02"));
        assert!(labels[&*names[2]].contains("p91"));
        assert_eq!(labels["short"], "short");
        assert!(labels.values().all(|label| width(label) <= WIDEST));
    }
}
