//! Decodes HDF5's attributes, and picks out those that may list ids.

use hdf5_reader::Attribute as RawAttribute;

use super::datatype;
use crate::array::Number;
use crate::formats::netcdf::{Attribute, Attributes};
use crate::infer::name_hints::{IdNameConfidence, name_confidence};
use crate::node::Node;

/// The attribute in which h5py names a dataset's axes.
pub const DIMENSION_LABELS: &str = "DIMENSION_LABELS";

/// The attributes that hold texts or numbers.
pub fn decode(raw_attributes: &[RawAttribute]) -> Attributes {
    let mut attributes = Attributes::default();
    for raw in raw_attributes {
        if let Some(attribute) = decode_attribute(raw) {
            attributes.by_name.insert(raw.name.clone(), attribute);
        }
    }
    attributes
}

fn decode_attribute(raw: &RawAttribute) -> Option<Attribute> {
    let Some(stored) = datatype::usual_format(&raw.datatype) else {
        return raw.read_strings().ok().map(Attribute::Texts);
    };
    let declared_count = raw.num_elements().ok()? as usize;
    // A damaged attribute may declare more values than it has bytes for.
    let count = declared_count.min(raw.raw_data.len() / stored.bytes());

    // From the stored format to a float type, and from that to f64.
    let dtype = stored.dtype();
    let mut converted = vec![0; count * dtype.bytes()];
    let stored_values = raw.raw_data.chunks(stored.bytes());
    for (bytes, out) in stored_values.zip(converted.chunks_mut(dtype.bytes())) {
        stored.convert(bytes, out);
    }
    let mut values = vec![0.0; count];
    dtype.decode(&converted, &mut values);

    Some(Attribute::Numbers {
        values,
        stored_as: stored.number,
    })
}

/// The attributes that may list ids, as entries whose names start with `prefix`.
///
/// The candidates are every list of texts, and each list of integers whose name suggests ids.
pub fn id_candidates(attributes: &Attributes, prefix: &str) -> Vec<(String, Node<'static>)> {
    let mut candidates = Vec::new();
    for (name, attribute) in &attributes.by_name {
        if name == DIMENSION_LABELS {
            continue;
        }
        let labels = match attribute {
            Attribute::Texts(texts) => texts.clone(),
            Attribute::Numbers {
                values,
                stored_as: Number::Signed(_) | Number::Unsigned(_),
            } if name_confidence(name) > IdNameConfidence::None => {
                values.iter().map(f64::to_string).collect()
            }
            Attribute::Numbers { .. } => continue,
        };
        if labels.len() > 1 {
            candidates.push((format!("{prefix}{name}"), Node::Labels(labels)));
        }
    }
    candidates
}
