//! Cuts a name such as `sub-01_V1` into segments, which may stand for a subject, a session or a region.

use super::name_hints::words;

/// With a number, each of these names a person, as in `sub-01`.
pub const PERSON_PREFIXES: [&str; 4] = ["sub", "subj", "subject", "participant"];
/// With a number, each of these names one of several measurements, as in `run2`.
pub const SESSION_PREFIXES: [&str; 7] = ["ses", "sess", "session", "run", "rep", "repeat", "day"];

/// Whether a name is one of `prefixes` and a number, as `sub-01` and `Session: 2` are.
pub fn is_numbered(name: &str, prefixes: &[&str]) -> bool {
    let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
    prefix != name && prefixes.contains(&words(prefix).concat().as_str())
}

fn is_person_or_session_prefix(segment: &str) -> bool {
    let mut prefixes = PERSON_PREFIXES.iter().chain(&SESSION_PREFIXES);
    prefixes.any(|prefix| segment.eq_ignore_ascii_case(prefix))
}

/// Cuts a name at its bars, if it has any, as in `hIT | BE | Session: 1`. Any other name is cut at punctuation and
/// after each number, but a subject or a session keeps its number: `sub-01_V1` gives `sub01` and `V1`, and `S1R2` gives
/// `S1` and `R2`.
pub fn split(name: &str) -> Vec<String> {
    if name.contains('|') {
        return name.split('|').map(|segment| segment.trim().into()).collect();
    }

    let mut segments = Vec::<String>::new();
    for word in name.split(|c: char| !c.is_alphanumeric()) {
        let chars: Vec<char> = word.chars().collect();
        let ends_number = |previous: &char, next: &char| previous.is_ascii_digit() && !next.is_ascii_digit();
        for chunk in chars.chunk_by(|previous, next| !ends_number(previous, next)) {
            match segments.last_mut() {
                Some(previous) if chunk[0].is_ascii_digit() && is_person_or_session_prefix(previous) => {
                    previous.extend(chunk);
                }
                _ => segments.push(String::from_iter(chunk)),
            }
        }
    }
    segments
}

/// Cuts a name into its runs of letters and of digits: `BE1` gives `BE` and `1`.
pub fn split_letters_and_digits(name: &str) -> Vec<String> {
    let are_alike = |a: &char, b: &char| {
        (a.is_alphabetic() && b.is_alphabetic()) || (a.is_ascii_digit() && b.is_ascii_digit())
    };
    let chars: Vec<char> = name.chars().collect();
    chars
        .chunk_by(are_alike)
        .filter(|run| run[0].is_alphanumeric())
        .map(String::from_iter)
        .collect()
}

/// The positions at which some names, each cut into segments, do not all have the same segment.
pub fn varying_positions(split_names: &[Vec<String>]) -> Vec<usize> {
    let most_segments = split_names.iter().map(Vec::len).max().unwrap_or(0);
    let varies = |position: usize| {
        let first = split_names[0].get(position);
        split_names.iter().any(|segments| segments.get(position) != first)
    };
    (0..most_segments).filter(|&position| varies(position)).collect()
}
