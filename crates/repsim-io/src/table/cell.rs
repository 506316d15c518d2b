//! Parses one field of a table: a number in any locale's spelling, a missing value, a vector or text.

use crate::labels::MISSING_WORDS;

/// How many characters a number may have around it, such as a unit, and still be [nearly one](is_nearly_a_number).
const MOST_AFFIX_CHARS: usize = 3;
/// A bare vector, which has no brackets, needs this many items if it has a decimal point.
const FEWEST_BARE_FRACTIONS: usize = 3;
/// A bare vector without a decimal point needs this many items.
const FEWEST_BARE_INTEGERS: usize = 8;

/// What one field of a table holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Empty,
    /// A word for a value that is not there.
    Missing,
    /// A number, and how it is written.
    Number(f64, Spelling),
    Text,
}

/// How a number is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Digits alone.
    Integer,
    /// With a decimal point, or with commas that can only group thousands.
    Point,
    /// With a decimal comma, or with points that can only group thousands.
    Comma,
    /// Such as `1,234`, where the comma could group thousands. Its value is 1.234.
    CommaOrThousands,
    /// Without a point or a comma, and not digits alone, such as `1e-5` or `TRUE`.
    Other,
}

fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the part of a number before its decimals has its thousands set apart by `marks`, as in `12,345,678`.
fn is_grouped(whole: &str, marks: &[char]) -> bool {
    let mut groups = whole.split(marks);
    let first = groups.next().unwrap_or_default();
    let is_valid_first_group = are_digits(first) && first.len() <= 3 && !first.starts_with('0');
    is_valid_first_group && whole.contains(marks) && groups.all(|group| group.len() == 3 && are_digits(group))
}

/// The marks of a locale's numbers.
struct Notation {
    decimal_mark: char,
    thousands_mark: char,
    spelling: Spelling,
}

const NOTATIONS: [Notation; 2] = [
    Notation {
        decimal_mark: '.',
        thousands_mark: ',',
        spelling: Spelling::Point,
    },
    Notation {
        decimal_mark: ',',
        thousands_mark: '.',
        spelling: Spelling::Comma,
    },
];

impl Notation {
    /// Parses an unsigned number with thousands separators, such as `1,234.5`. Apostrophes and no-break spaces count as
    /// separators in any notation.
    fn parse_grouped(&self, unsigned: &str) -> Option<f64> {
        let (whole, fraction) = unsigned.split_once(self.decimal_mark).unwrap_or((unsigned, "0"));
        let marks = [self.thousands_mark, '\'', '’', '\u{a0}', '\u{202f}'];
        if !is_grouped(whole, &marks) || !are_digits(fraction) {
            return None;
        }
        format!("{}.{fraction}", whole.replace(marks, "")).parse().ok()
    }
}

impl Spelling {
    /// The spelling of an unsigned number that has at most one point or comma.
    fn of(unsigned: &str) -> Self {
        if unsigned.contains(',') {
            if is_grouped(unsigned, &[',']) {
                Self::CommaOrThousands
            } else {
                Self::Comma
            }
        } else if are_digits(unsigned) {
            Self::Integer
        } else if unsigned.contains('.') {
            Self::Point
        } else {
            Self::Other
        }
    }
}

impl Cell {
    pub fn of(text: &str) -> Self {
        let text = text.trim();
        if text.is_empty() {
            return Self::Empty;
        }

        let unsigned = text.trim_start_matches(['-', '+', '−']);
        // Try the text as it is, and then with a decimal comma and a typographic minus replaced. `nan` parses too, but
        // is left for the missing values below.
        let parse_localised = |_| text.replace(',', ".").replace('−', "-").parse();
        if let Ok(value) = text.parse::<f64>().or_else(parse_localised)
            && !value.is_nan()
        {
            return Self::Number(value, Spelling::of(unsigned));
        }

        let is_word = |word: &str| text.eq_ignore_ascii_case(word);
        if MISSING_WORDS.into_iter().any(is_word) {
            return Self::Missing;
        }
        if is_word("true") {
            return Self::Number(1.0, Spelling::Other);
        }
        if is_word("false") {
            return Self::Number(0.0, Spelling::Other);
        }

        // What is left may be a number with thousands separators.
        for notation in &NOTATIONS {
            if let Some(magnitude) = notation.parse_grouped(unsigned) {
                let sign = if text.starts_with(['-', '−']) { -1.0 } else { 1.0 };
                let spelling = if unsigned.contains([',', '.']) {
                    notation.spelling
                } else {
                    // Such as `1'234`, which says nothing of the decimal mark.
                    Spelling::Integer
                };
                return Self::Number(sign * magnitude, spelling);
            }
        }
        Self::Text
    }

    pub fn value(self) -> Option<f64> {
        match self {
            Self::Number(value, _) => Some(value),
            _ => None,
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
    // Leading letters are not trimmed, so a name such as `V1` is not nearly a number.
    let inner = text
        .trim_start_matches(|c: char| !c.is_alphanumeric())
        .trim_end_matches(|c: char| !c.is_ascii_digit());
    text.chars().count() <= inner.chars().count() + MOST_AFFIX_CHARS
        && Cell::of(&inner.replace(' ', "")).is_number()
}

/// The inside of `[…]`, `tensor([…])`, `array([…])`, `(…)`, `{…}` or `c(…)`. A text without such brackets stays whole.
fn without_brackets(text: &str) -> Option<&str> {
    let prefixes_of_list = ["", "[", "tensor(", "array("];
    if let Some(open) = text.find('[')
        && let Some(close) = text.rfind(']')
        && prefixes_of_list.contains(&&text[..open])
    {
        return text.get(open + 1..close);
    }
    if text.starts_with(['(', '{']) || text.starts_with("c(") {
        // After the `c` of R's `c(…)`, the trimming removes the `(` too.
        return Some(text[1..].trim_matches(['(', ')', '}']));
    }
    Some(text)
}

/// `0.5` for `np.float32(0.5)`, which is how NumPy 2 prints the items of a list.
fn without_type_name(item: &str) -> &str {
    item.rsplit('(').next().unwrap_or(item).trim_end_matches(')')
}

/// The items of a vector that is written in one cell, as Python, NumPy, PyTorch, R or PostgreSQL print it. `None` if
/// the text is no vector. An item may be `...`, where the printing cut the vector short.
pub fn vector_items(text: &str) -> Option<Vec<&str>> {
    let inner = without_brackets(text)?;
    let is_bare = inner.len() == text.len();

    let is_separator = |c: char| matches!(c, ',' | ' ' | '\n') || (c == ';' && !is_bare);
    let items: Vec<&str> = inner
        .trim_start_matches('[')
        .trim_end_matches(']')
        .split(is_separator)
        .filter(|item| !item.is_empty())
        .map(without_type_name)
        .collect();

    let fewest_items = if is_bare && text.contains('.') {
        FEWEST_BARE_FRACTIONS
    } else if is_bare {
        FEWEST_BARE_INTEGERS
    } else if text.starts_with('(') {
        // An accountant's `(1.5)` is no vector.
        2
    } else {
        1
    };
    let is_number = |item: &&str| item.parse::<f64>().is_ok() || *item == "...";
    // A single number such as `1,234,567.5` must not count as a vector, although it splits into items.
    let is_no_single_number = || Cell::of(text) == Cell::Text;
    let is_vector = items.len() >= fewest_items && items.iter().all(is_number) && is_no_single_number();
    is_vector.then_some(items)
}
