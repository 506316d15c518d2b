//! NumPy's types, as `.npy` files and pickles both name them.

use repsim_core::Dtype;

use crate::array::{Number, Stored};
use crate::node::Node;

pub enum Type {
    Number(Stored),
    /// Texts of `bytes` each, with 1 or 4 for a character.
    Text {
        bytes: usize,
        character: usize,
        big_endian: bool,
    },
    Object,
    Other(String),
}

impl Type {
    /// From a name such as `<f4`.
    pub fn parse(name: &str) -> Self {
        let big_endian = name.starts_with('>');
        let code = name.trim_start_matches(['<', '>', '=', '|']);
        let (letter, size) = code.split_at_checked(1).unwrap_or_default();
        let number = match (letter, size.parse::<u32>().map(|size| size as usize)) {
            ("f", Ok(2)) => Number::Float(Dtype::F16),
            ("f", Ok(4)) => Number::Float(Dtype::F32),
            ("f", Ok(8)) => Number::Float(Dtype::F64),
            ("i", Ok(size @ (1 | 2 | 4 | 8))) => Number::Signed(size),
            ("u" | "b", Ok(size @ (1 | 2 | 4 | 8))) => Number::Unsigned(size),
            ("S", Ok(bytes @ 1..)) => {
                return Self::Text {
                    bytes,
                    character: 1,
                    big_endian,
                };
            }
            ("U", Ok(length @ 1..)) => {
                return Self::Text {
                    bytes: 4 * length,
                    character: 4,
                    big_endian,
                };
            }
            ("O", _) => return Self::Object,
            _ => return Self::Other(name.into()),
        };
        Self::Number(Stored::new(number, big_endian))
    }

    /// An array that is not of numbers. Texts in one axis are labels.
    pub fn others(&self, shape: &[usize], values: &[u8]) -> Node<'static> {
        match *self {
            Self::Text {
                bytes,
                character,
                big_endian,
            } if shape.iter().filter(|&&len| len != 1).count() < 2 => {
                let letter = |code: &[u8; 4]| {
                    let code = if big_endian {
                        u32::from_be_bytes(*code)
                    } else {
                        u32::from_le_bytes(*code)
                    };
                    char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
                };
                let mut texts = values.chunks_exact(bytes).map(|text| {
                    let text = match character {
                        1 => String::from_utf8_lossy(text).into_owned(),
                        _ => text.as_chunks().0.iter().map(letter).collect(),
                    };
                    text.trim_end_matches('\0').to_owned()
                });
                if shape.is_empty() {
                    texts.next().map_or(Node::Nothing, Node::Label)
                } else {
                    Node::Labels(texts.collect())
                }
            }
            Self::Other(ref name) if shape.len() > 1 => {
                Node::unread(format!("its values are {name}, not real numbers"))
            }
            Self::Other(ref name) => Node::other(format!("its values are {name}, not real numbers")),
            _ => Node::other("it holds text"),
        }
    }
}
