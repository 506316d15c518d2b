//! NumPy's dtypes, as `.npy` files and pickles both name them.

use repsim_core::Dtype;

use crate::array::{Number, NumberFormat};
use crate::node::Node;

const UTF_32_BYTES: usize = 4;

pub enum NumpyDtype {
    Number(NumberFormat),
    Text(TextDtype),
    /// Python objects, which are pickled.
    Object,
    /// Any other dtype, such as a complex one, by its name.
    Other(String),
}

/// Texts of a fixed width, which are padded with NULs.
#[derive(Clone, Copy)]
pub struct TextDtype {
    /// The size of one text.
    pub item_bytes: usize,
    /// 1 for byte strings, and 4 for UTF-32.
    pub character_bytes: usize,
    big_endian: bool,
}

impl NumpyDtype {
    /// Parses a name such as `<f4`: a byte order, a letter for the kind, and a size.
    pub fn parse(name: &str) -> Self {
        let big_endian = name.starts_with('>');
        let code = name.trim_start_matches(['<', '>', '=', '|']);
        let (kind, size) = code.split_at_checked(1).unwrap_or_default();
        let size = size.parse::<u32>().map(|size| size as usize);

        let number = |number| Self::Number(NumberFormat::new(number, big_endian));
        let text = |characters: usize, character_bytes: usize| {
            Self::Text(TextDtype {
                item_bytes: characters * character_bytes,
                character_bytes,
                big_endian,
            })
        };
        match (kind, size) {
            ("f", Ok(2)) => number(Number::Float(Dtype::F16)),
            ("f", Ok(4)) => number(Number::Float(Dtype::F32)),
            ("f", Ok(8)) => number(Number::Float(Dtype::F64)),
            ("i", Ok(bytes @ (1 | 2 | 4 | 8))) => number(Number::Signed(bytes)),
            // The kind `b` is bool.
            ("u" | "b", Ok(bytes @ (1 | 2 | 4 | 8))) => number(Number::Unsigned(bytes)),
            ("S", Ok(characters @ 1..)) => text(characters, 1),
            ("U", Ok(characters @ 1..)) => text(characters, UTF_32_BYTES),
            ("O", _) => Self::Object,
            _ => Self::Other(name.into()),
        }
    }

    /// The node for an array of texts, or of a dtype that is not read. Texts along one axis become labels.
    pub fn non_numeric_node(&self, shape: &[usize], values: &[u8]) -> Node<'static> {
        // The shapes [n], [n, 1] and [1, n] all count as one list, and so does a single text.
        let is_one_list = shape.iter().filter(|&&len| len != 1).count() <= 1;
        match self {
            Self::Text(dtype) if is_one_list => {
                let mut texts = values
                    .chunks_exact(dtype.item_bytes)
                    .map(|item| dtype.decode(item));
                if shape.is_empty() {
                    texts.next().map_or(Node::Nothing, Node::Label)
                } else {
                    Node::Labels(texts.collect())
                }
            }
            Self::Other(name) => {
                let cause = format!("its values are {name}, not real numbers");
                let may_be_activations = shape.len() > 1;
                if may_be_activations {
                    Node::unreadable(cause)
                } else {
                    Node::not_data(cause)
                }
            }
            _ => Node::not_data("it holds text"),
        }
    }
}

impl TextDtype {
    /// One text, without its padding.
    fn decode(self, item: &[u8]) -> String {
        let padded = if self.character_bytes == 1 {
            String::from_utf8_lossy(item).into_owned()
        } else {
            let (code_points, _) = item.as_chunks();
            code_points.iter().map(|&code| self.decode_utf_32(code)).collect()
        };
        padded.trim_end_matches('\0').to_owned()
    }

    fn decode_utf_32(self, bytes: [u8; UTF_32_BYTES]) -> char {
        let code_point = if self.big_endian {
            u32::from_be_bytes(bytes)
        } else {
            u32::from_le_bytes(bytes)
        };
        char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER)
    }
}
