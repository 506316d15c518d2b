//! MATLAB's values as nodes, whichever version of its format they come from.

use crate::array::Tensor;
use crate::node::{Fault, Node};

/// The fields of one struct, each with its name.
pub type Fields = Vec<(String, Node<'static>)>;

/// A numeric array. MATLAB gives everything at least two axes, so a vector's axis of length 1 is dropped. A scalar
/// becomes a label, since it may be an id, and `[]` becomes nothing.
pub fn numbers(tensor: Tensor) -> Result<Node<'static>, Fault> {
    Ok(match *tensor.shape() {
        [1, 1] => Node::Label(tensor.scalar_label()?),
        [0, 0] => Node::Nothing,
        // The only row, or the only column.
        [1, _] => tensor.at(0).into(),
        [_, 1] => tensor.first_column().into(),
        _ => tensor.into(),
    })
}

/// The characters of a `char` array that was read as numbers.
pub fn characters(code_points: &[f64]) -> Vec<char> {
    code_points
        .iter()
        .map(|&code| char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

/// The rows of a column-major matrix of characters, without the spaces that pad them.
pub fn texts(rows: usize, characters: &[char]) -> Node<'static> {
    let row_text = |row: usize| {
        let padded: String = characters.iter().skip(row).step_by(rows).collect();
        padded.trim_end().to_owned()
    };
    // An n × 0 array has rows, but no characters.
    let row_count = rows.min(characters.len());
    match row_count {
        0 => Node::Label(String::new()),
        1 => Node::Label(row_text(0)),
        _ => Node::Labels((0..row_count).map(row_text).collect()),
    }
}

/// An array of structs. A single struct becomes a dict of its fields, and several become a dict by their indices.
pub fn structs(mut elements: Vec<Fields>) -> Node<'static> {
    if elements.len() == 1 {
        return struct_node(elements.remove(0));
    }
    let entries = elements
        .into_iter()
        .enumerate()
        .map(|(index, fields)| (index.to_string(), struct_node(fields)));
    Node::Dict(entries.collect())
}

/// One struct. The RSA toolbox saves an RDM as a struct with the fields `RDM`, `name` and `color`. The name becomes the
/// RDM's title, and the color is dropped.
fn struct_node(mut fields: Fields) -> Node<'static> {
    let field = |wanted: &str| fields.iter().find(|(name, _)| name == wanted);
    if let Some((_, Node::Numbers(rdm))) = field("RDM")
        && let Some((_, Node::Label(title))) = field("name")
    {
        let mut rdm = rdm.clone();
        if !title.is_empty() {
            rdm.titles.push(title.clone());
        }
        fields.retain(|(name, _)| !["RDM", "name", "color"].contains(&name.as_str()));
        fields.insert(0, ("RDM".into(), Node::Numbers(rdm)));
    }
    Node::Dict(fields)
}

/// The node for a value whose class is not read.
pub fn unsupported(class: &str) -> Node<'static> {
    Node::unreadable(format!(
        "it is a MATLAB {class}; save it as a full matrix of real numbers, or text as a cellstr"
    ))
}
