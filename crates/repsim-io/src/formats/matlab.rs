//! MATLAB's values as nodes, whichever version of its format they come from.

use crate::array::Tensor;
use crate::node::{Fault, Node};

/// MATLAB gives everything two axes. A scalar and a vector get back the ones that they would have elsewhere.
pub fn numbers(tensor: Tensor) -> Result<Node<'static>, Fault> {
    Ok(match *tensor.shape() {
        [1, 1] => Node::Label(tensor.scalar_label()?),
        [0, 0] => Node::Nothing,
        [1, _] => tensor.along(0, 0).into(),
        [_, 1] => tensor.along(1, 0).into(),
        _ => tensor.into(),
    })
}

pub fn characters(codes: &[f64]) -> Vec<char> {
    codes
        .iter()
        .map(|&code| char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

/// A matrix of characters, column by column, whose rows are padded with spaces.
pub fn texts(rows: usize, characters: &[char]) -> Node<'static> {
    let row = |row: usize| {
        String::from_iter(characters.iter().skip(row).step_by(rows))
            .trim_end()
            .to_owned()
    };
    match rows.min(characters.len()) {
        0 => Node::Label(String::new()),
        1 => Node::Label(row(0)),
        rows => Node::Labels((0..rows).map(row).collect()),
    }
}

/// An array of structs. The RSA toolbox keeps each RDM in one, with a `name` and a `color`.
pub fn structs(elements: Vec<Vec<(String, Node<'static>)>>) -> Node<'static> {
    let element = |fields| {
        let all = Node::Dict(fields);
        match (all.get("RDM"), all.get("name")) {
            (Some(Node::Numbers(rdm)), Some(Node::Label(name))) => {
                let mut rdm = rdm.clone();
                rdm.titles.extend((!name.is_empty()).then(|| name.clone()));
                let Node::Dict(mut fields) = all else { return all };
                fields.retain(|(name, _)| !["RDM", "name", "color"].contains(&&**name));
                fields.insert(0, ("RDM".into(), Node::Numbers(rdm)));
                Node::Dict(fields)
            }
            _ => all,
        }
    };
    let mut elements = Vec::from_iter(elements.into_iter().map(element));
    match elements.len() {
        1 => elements.remove(0),
        _ => Node::Dict(
            elements
                .into_iter()
                .enumerate()
                .map(|(index, own)| (index.to_string(), own))
                .collect(),
        ),
    }
}

pub fn unsupported(class: &str) -> Node<'static> {
    Node::unread(format!(
        "it is a MATLAB {class}; save it as a full matrix of real numbers, or text as a cellstr"
    ))
}
