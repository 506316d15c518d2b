//! What one field of a table says.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Empty,
    /// A word for a value that is not there.
    Missing,
    /// A number, and how it is written.
    Number(f64, Spelling),
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Digits alone.
    Integer,
    /// With a decimal point, or with commas that can only group thousands.
    Point,
    /// The other way round.
    Comma,
    /// Such as `1,234`, where the comma could group thousands. Its value is 1.234.
    CommaOrThousands,
    /// With no mark, such as `1e-5` or `TRUE`.
    Other,
}

use crate::labels::MISSING;

fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether digits stand in threes between `marks`.
fn is_grouped(whole: &str, marks: &[char]) -> bool {
    let mut groups = whole.split(marks);
    let first = groups
        .next()
        .is_some_and(|first| are_digits(first) && first.len() <= 3 && !first.starts_with('0'));
    first && whole.contains(marks) && groups.all(|group| group.len() == 3 && are_digits(group))
}

/// A number without its sign, whose thousands are set apart.
fn with_thousands(text: &str) -> Option<(f64, Spelling)> {
    let read = |(decimal, mark, spelling): (char, char, Spelling)| {
        let (whole, part) = text.split_once(decimal).unwrap_or((text, "0"));
        let marks = [mark, '\'', '’', '\u{a0}', '\u{202f}'];
        let digits = (is_grouped(whole, &marks) && are_digits(part)).then(|| whole.replace(marks, ""))?;
        let spelling = if text.contains([',', '.']) {
            spelling
        } else {
            Spelling::Integer
        };
        Some((format!("{digits}.{part}").parse().ok()?, spelling))
    };
    [('.', ',', Spelling::Point), (',', '.', Spelling::Comma)]
        .into_iter()
        .find_map(read)
}

impl Cell {
    pub fn of(text: &str) -> Self {
        let text = text.trim();
        let unsigned = text.trim_start_matches(['-', '+', '−']);
        let spelling = match () {
            () if unsigned.contains(',') && is_grouped(unsigned, &[',']) => Spelling::CommaOrThousands,
            () if unsigned.contains(',') => Spelling::Comma,
            () if are_digits(unsigned) => Spelling::Integer,
            () if text.contains('.') => Spelling::Point,
            () => Spelling::Other,
        };
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        let sign = if text.starts_with(['-', '−']) { -1.0 } else { 1.0 };
        match text
            .parse::<f64>()
            .or_else(|_| text.replace(',', ".").replace('−', "-").parse())
        {
            Ok(value) if !value.is_nan() => Self::Number(value, spelling),
            _ if text.is_empty() => Self::Empty,
            _ if MISSING.into_iter().any(is) => Self::Missing,
            _ if is("true") || is("false") => Self::Number(is("true").into(), Spelling::Other),
            _ => with_thousands(unsigned).map_or(Self::Text, |(value, spelling)| {
                Self::Number(sign * value, spelling)
            }),
        }
    }

    pub fn value(self) -> Option<f64> {
        if let Self::Number(value, _) = self {
            Some(value)
        } else {
            None
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Number(..))
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Number(_, Spelling::Integer))
    }
}

/// Whether a text is a number with a little around it, such as `12%`, `$3.50` or `3.2 ms`.
pub fn is_nearly_a_number(text: &str) -> bool {
    let inner = text
        .trim_start_matches(|c: char| !c.is_alphanumeric())
        .trim_end_matches(|c: char| !c.is_ascii_digit());
    text.chars().count() <= inner.chars().count() + 3 && Cell::of(&inner.replace(' ', "")).is_number()
}

/// The items of a vector that is written in one cell, as Python, NumPy, PyTorch, R or PostgreSQL print it.
pub fn vector(text: &str) -> Option<Vec<&str>> {
    let inner = match text.find('[').zip(text.rfind(']')) {
        Some((open, close)) if ["", "[", "tensor(", "array("].contains(&&text[..open]) => {
            text.get(open + 1..close)?
        }
        _ if text.starts_with(['(', '{']) || text.starts_with("c(") => {
            text[1..].trim_matches(['(', ')', '}'])
        }
        _ => text,
    };
    let is_bare = inner.len() == text.len();
    let inner = inner.trim_start_matches('[').trim_end_matches(']');
    let items = inner
        .split(|c| [',', ' ', '\n'].contains(&c) || c == ';' && !is_bare)
        .filter(|item| !item.is_empty());
    // NumPy 2 prints the items of a list as `np.float32(0.5)`.
    let items =
        Vec::from_iter(items.map(|item| item.rsplit('(').next().unwrap_or(item).trim_end_matches(')')));
    let is_number = |item: &&str| item.parse::<f64>().is_ok() || *item == "...";
    // An accountant's `(1.5)` is no vector.
    let least = if text.starts_with('(') { 2 } else { 1 };
    let is_long_enough = if is_bare {
        items.len() > 2 && text.contains('.') || items.len() > 7
    } else {
        items.len() >= least
    };
    (is_long_enough && items.iter().all(is_number) && Cell::of(text) == Cell::Text).then_some(items)
}
