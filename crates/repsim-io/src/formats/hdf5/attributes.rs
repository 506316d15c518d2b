//! HDF5's attributes.

use hdf5_reader::Attribute as RawAttribute;

use super::datatype;
use crate::array::Number;
use crate::formats::netcdf::{Attribute, Attributes};
use crate::infer::words::{IdNameConfidence, name_confidence};
use crate::node::Node;

/// Those that are texts or numbers.
pub fn decoded(all: &[RawAttribute]) -> Attributes {
    Attributes(
        all.iter()
            .filter_map(|raw| Some((raw.name.clone(), attribute(raw)?)))
            .collect(),
    )
}

fn attribute(raw: &RawAttribute) -> Option<Attribute> {
    let Some(stored) = datatype::usual(&raw.datatype) else {
        return raw.read_strings().ok().map(Attribute::Texts);
    };
    let dtype = stored.dtype();
    let count = (raw.num_elements().ok()? as usize).min(raw.raw_data.len() / stored.bytes());
    let mut converted = vec![0; count * dtype.bytes()];
    for (bytes, out) in raw
        .raw_data
        .chunks(stored.bytes())
        .zip(converted.chunks_mut(dtype.bytes()))
    {
        stored.convert(bytes, out);
    }
    let mut values = vec![0.0; count];
    dtype.decode(&converted, &mut values);
    Some(Attribute::Numbers {
        values,
        stored_as: stored.number,
    })
}

/// The attributes that may be ids, under their names after `prefix`.
pub fn lists(attributes: &Attributes, prefix: &str) -> Vec<(String, Node<'static>)> {
    let list = |(name, attribute): (&String, &Attribute)| {
        let labels = match attribute {
            _ if name == "DIMENSION_LABELS" => return None,
            Attribute::Texts(texts) => texts.clone(),
            Attribute::Numbers {
                values,
                stored_as: Number::Signed(_) | Number::Unsigned(_),
            } if name_confidence(name) > IdNameConfidence::None => {
                values.iter().map(f64::to_string).collect()
            }
            Attribute::Numbers { .. } => return None,
        };
        (labels.len() > 1).then(|| (format!("{prefix}{name}"), Node::Labels(labels)))
    };
    attributes.0.iter().filter_map(list).collect()
}
