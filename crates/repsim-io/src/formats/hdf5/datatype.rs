//! HDF5's types of numbers.

use hdf5_reader::{ByteOrder, Datatype};
use repsim_core::Dtype;

use crate::array::{Number, Stored};

/// Each float with the properties that its datatype message has: the offset and the count of its bits, the place and
/// the size of its exponent and of its mantissa, and its bias.
const FLOATS: [(Dtype, [u8; 12]); 4] = [
    (Dtype::F16, [0, 0, 16, 0, 10, 5, 0, 10, 15, 0, 0, 0]),
    (Dtype::Bf16, [0, 0, 16, 0, 7, 8, 0, 7, 127, 0, 0, 0]),
    (Dtype::F32, [0, 0, 32, 0, 23, 8, 0, 23, 127, 0, 0, 0]),
    (Dtype::F64, [0, 0, 64, 0, 52, 11, 0, 52, 255, 3, 0, 0]),
];

/// The type of one value, and the axes that an array type adds to those of its dataset.
pub fn without_axes(datatype: &Datatype) -> (&Datatype, Vec<usize>) {
    let mut axes = Vec::new();
    let mut inner = datatype;
    while let Datatype::Array { base, dims } = inner {
        axes.extend(dims.iter().map(|&len| len as usize));
        inner = base;
    }
    (inner, axes)
}

/// The number format that a type's class and size usually mean.
pub fn usual(datatype: &Datatype) -> Option<Stored> {
    let (number, order) = match datatype {
        Datatype::FixedPoint {
            size: size @ (1 | 2 | 4 | 8),
            signed,
            byte_order,
        } => {
            let bytes = usize::from(*size);
            (
                if *signed {
                    Number::Signed(bytes)
                } else {
                    Number::Unsigned(bytes)
                },
                byte_order,
            )
        }
        Datatype::FloatingPoint { size: 2, byte_order } => (Number::Float(Dtype::F16), byte_order),
        Datatype::FloatingPoint { size: 4, byte_order } => (Number::Float(Dtype::F32), byte_order),
        Datatype::FloatingPoint { size: 8, byte_order } => (Number::Float(Dtype::F64), byte_order),
        // h5py's bools.
        Datatype::Enum { base, .. } => return usual(base),
        _ => return None,
    };
    Some(Stored::new(number, *order == ByteOrder::BigEndian))
}

/// The number format of a type within a dataset's datatype `message`. The library keeps only a number's size, which
/// does not tell bf16 from f16, or show that some bits are padding.
pub fn exact(datatype: &Datatype, message: &[u8]) -> Option<Stored> {
    let stored = usual(datatype)?;
    let has = |properties: &[u8]| {
        message
            .windows(properties.len())
            .any(|window| window == properties)
    };
    let Number::Float(_) = stored.number else {
        return has(&[0, 0, 8 * stored.bytes() as u8, 0]).then_some(stored);
    };
    let mut floats = FLOATS
        .iter()
        .filter(|(dtype, properties)| dtype.bytes() == stored.bytes() && has(properties));
    match (floats.next(), floats.next()) {
        (Some(&(dtype, _)), None) => Some(Stored {
            number: Number::Float(dtype),
            ..stored
        }),
        _ => None,
    }
}
