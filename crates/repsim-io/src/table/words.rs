//! Word vectors as word2vec, fastText and GloVe write them: a word and its numbers on each line. Any text can be a
//! word, so there are no quotes and no comments.

use repsim_core::Dtype;

use super::body::faulty;
use crate::array::{Array, Storage, Tensor};
use crate::labels::Ids;
use crate::node::{Fault, Node, Numbers};

/// A line's word, which may hold spaces, and its last `width` numbers.
fn split(line: &str, width: usize) -> Option<(&str, Vec<f64>)> {
    let mut fields = line
        .trim_end_matches([' ', '\t', '\r'])
        .rsplitn(width + 1, [' ', '\t']);
    let mut values = fields
        .by_ref()
        .take(width)
        .map(|field| field.parse().ok())
        .collect::<Option<Vec<f64>>>()?;
    values.reverse();
    Some((fields.next()?, values))
}

/// `None` if the text is not of this kind.
pub fn parse(text: &str) -> Result<Option<Node<'static>>, Fault> {
    let mut lines = text
        .split(['\n', '\r'])
        .filter(|line| !line.trim().is_empty())
        .peekable();
    let first = Vec::from_iter(lines.peek().map_or("", |line| line).split_whitespace());
    let (count, width) = match first
        .iter()
        .map(|field| field.parse::<usize>())
        .collect::<Vec<_>>()[..]
    {
        [Ok(count), Ok(width @ 2..=1_000_000)] => (lines.next().map(|_| count), width),
        _ => (None, first.len().saturating_sub(1)),
    };
    // Without word2vec's first line, it must be plain that this is no other table.
    let is_word = |word: &str| !word.is_empty() && !word.contains([' ', '\t']);
    let start = lines
        .clone()
        .take(3)
        .map(|line| split(line, width).filter(|(word, _)| is_word(word)));
    let Some(start) = start
        .collect::<Option<Vec<_>>>()
        .filter(|start| !start.is_empty())
    else {
        return Ok(None);
    };
    let is_glove = || {
        let (word, values) = &start[0];
        let is_throughout = || {
            lines
                .clone()
                .all(|line| split(line, width).is_some_and(|(word, _)| is_word(word)))
        };
        (width >= 25 || width >= 3 && text.contains('.') && is_throughout())
            && word.chars().all(char::is_alphabetic)
            && word.parse::<f64>().is_err()
            && !values.is_sorted()
            && !text.contains('\t')
    };
    if count.is_none() && !is_glove() {
        return Ok(None);
    }
    let mut words = Vec::new();
    let mut values = Vec::new();
    for (line, number) in lines.zip(1 + u64::from(count.is_some())..) {
        let Some((word, own)) = split(line, width) else {
            return faulty(number, format!("it is not a word and {width} numbers"));
        };
        words.push(word);
        values.extend(own);
    }
    if let Some(count) = count.filter(|&count| count != words.len()) {
        return faulty(
            1,
            format!(
                "it promises {count} words, and {} follow; the file is truncated or edited",
                words.len()
            ),
        );
    }
    let tensor = Tensor::plain(
        Storage::of(bytemuck::cast_slice(&values))?,
        0,
        Dtype::F64,
        vec![words.len(), width],
    );
    Ok(Some(Node::Numbers(Numbers {
        ids: Some(Ids::new(words, "its words".into(), false)),
        ..Array::from(tensor).into()
    })))
}
