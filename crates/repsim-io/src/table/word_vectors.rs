//! Word vectors as word2vec, fastText and GloVe write them: a word and its numbers on each line. Any text can be a
//! word, so there are no quotes and no comments.

use std::ops::RangeInclusive;

use repsim_core::Dtype;

use super::body::fault_on_line;
use crate::array::{Array, Storage, Tensor};
use crate::labels::Ids;
use crate::node::{Fault, Node, Numbers};

/// The widths that word2vec's first line may plausibly give. A width is how many numbers each vector has.
const HEADER_WIDTHS: RangeInclusive<usize> = 2..=1_000_000;
/// How many lines must be a word and its numbers, before the text is taken for word vectors.
const SAMPLE_LINES: usize = 3;
/// Without a header, vectors of this width or more are recognised from the first lines alone.
const CONVINCING_WIDTH: usize = 25;
/// Narrower vectors, down to this width, are recognised only if every line fits, and the text has a decimal point.
const LEAST_WIDTH: usize = 3;

/// word2vec's first line, which GloVe's files lack.
struct Header {
    words: usize,
    width: usize,
}

impl Header {
    fn parse(line: &str) -> Option<Self> {
        let [words, width] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let words = words.parse().ok()?;
        let width = width.parse().ok()?;
        HEADER_WIDTHS.contains(&width).then_some(Self { words, width })
    }
}

/// Splits a line into its last `width` numbers and the word before them, which may hold spaces.
fn word_and_vector(line: &str, width: usize) -> Option<(&str, Vec<f64>)> {
    let mut fields = line
        .trim_end_matches([' ', '\t', '\r'])
        .rsplitn(width + 1, [' ', '\t']);
    let mut values = Vec::new();
    for field in fields.by_ref().take(width) {
        values.push(field.parse().ok()?);
    }
    values.reverse();
    Some((fields.next()?, values))
}

/// Whether a line is one word without spaces, and `width` numbers.
fn is_plain_entry(line: &str, width: usize) -> bool {
    word_and_vector(line, width).is_some_and(|(word, _)| !word.is_empty() && !word.contains([' ', '\t']))
}

fn filled_lines(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(['\n', '\r']).filter(|line| !line.trim().is_empty())
}

/// Whether a text without word2vec's first line is plainly word vectors, and no other table. GloVe separates its
/// fields by spaces, so a text with a tab is left to the reader of tables.
fn is_glove(text: &str, first_line: &str, width: usize) -> bool {
    let Some((word, values)) = word_and_vector(first_line, width) else {
        return false;
    };
    let fits_throughout = || filled_lines(text).all(|line| is_plain_entry(line, width));
    let has_convincing_shape =
        width >= CONVINCING_WIDTH || (width >= LEAST_WIDTH && text.contains('.') && fits_throughout());

    // `inf` and `nan` consist of letters, but are numbers.
    let starts_with_word = word.chars().all(char::is_alphabetic) && word.parse::<f64>().is_err();
    // A line such as `time 0.1 0.2 0.3` is a table's header.
    let may_be_header = values.is_sorted();
    has_convincing_shape && starts_with_word && !may_be_header && !text.contains('\t')
}

/// The vectors, with their words as ids. `None` if the text is not of this kind.
pub fn parse(text: &str) -> Result<Option<Node<'static>>, Fault> {
    let first_line = filled_lines(text).next().unwrap_or_default();
    let header = Header::parse(first_line);
    let header_lines = if header.is_some() { 1 } else { 0 };
    let width = match &header {
        Some(header) => header.width,
        None => first_line.split_whitespace().count().saturating_sub(1),
    };
    let lines = filled_lines(text).skip(header_lines);

    let sample = Vec::from_iter(lines.clone().take(SAMPLE_LINES));
    if sample.is_empty() || !sample.iter().all(|line| is_plain_entry(line, width)) {
        return Ok(None);
    }
    if header.is_none() && !is_glove(text, first_line, width) {
        return Ok(None);
    }

    let mut words = Vec::new();
    let mut values = Vec::new();
    let first_line_number = 1 + header_lines as u64;
    for (line, line_number) in lines.zip(first_line_number..) {
        let Some((word, vector)) = word_and_vector(line, width) else {
            return Err(fault_on_line(
                line_number,
                format!("it is not a word and {width} numbers"),
            ));
        };
        words.push(word);
        values.extend(vector);
    }
    if let Some(header) = header
        && header.words != words.len()
    {
        let cause = format!(
            "it promises {} words, and {} follow; the file is truncated or edited",
            header.words,
            words.len()
        );
        let header_line = 1;
        return Err(fault_on_line(header_line, cause));
    }

    let storage = Storage::copy_of(bytemuck::cast_slice(&values))?;
    let tensor = Tensor::in_storage(storage, 0, Dtype::F64, vec![words.len(), width]);
    Ok(Some(Node::Numbers(Numbers {
        ids: Some(Ids::unasked(words, "its words".into())),
        ..Array::from(tensor).into()
    })))
}
