//! Finds the number format that an HDF5 datatype stands for.

use hdf5_reader::{ByteOrder, Datatype};
use repsim_core::Dtype;

use crate::array::{Number, NumberFormat};

/// Each float type, with the 12 bytes that describe it in a datatype message, the part of a dataset's header that gives
/// its type. In order, they are:
///
/// - the offset of the value's bits, and their count (a u16 each),
/// - the position and the size of the exponent, and then of the mantissa (a byte each),
/// - the exponent's bias (a u32).
const FLOAT_PROPERTIES: [(Dtype, [u8; 12]); 4] = [
    (Dtype::F16, [0, 0, 16, 0, 10, 5, 0, 10, 15, 0, 0, 0]),
    (Dtype::Bf16, [0, 0, 16, 0, 7, 8, 0, 7, 127, 0, 0, 0]),
    (Dtype::F32, [0, 0, 32, 0, 23, 8, 0, 23, 127, 0, 0, 0]),
    (Dtype::F64, [0, 0, 64, 0, 52, 11, 0, 52, 255, 3, 0, 0]),
];

/// The type of one value, and the axes that an array type adds to those of its dataset.
pub fn split_array_axes(datatype: &Datatype) -> (&Datatype, Vec<usize>) {
    let mut axes = Vec::new();
    let mut inner = datatype;
    while let Datatype::Array { base, dims } = inner {
        axes.extend(dims.iter().map(|&len| len as usize));
        inner = base;
    }
    (inner, axes)
}

/// The number format that a type's class and size usually mean: a float of two bytes is taken for f16, for example.
/// `None` if the type is not one real number.
pub fn usual_format(datatype: &Datatype) -> Option<NumberFormat> {
    let format =
        |number, byte_order: &ByteOrder| Some(NumberFormat::new(number, *byte_order == ByteOrder::BigEndian));
    match datatype {
        Datatype::FixedPoint {
            size: size @ (1 | 2 | 4 | 8),
            signed,
            byte_order,
        } => {
            let bytes = usize::from(*size);
            let number = if *signed {
                Number::Signed(bytes)
            } else {
                Number::Unsigned(bytes)
            };
            format(number, byte_order)
        }
        Datatype::FloatingPoint { size: 2, byte_order } => format(Number::Float(Dtype::F16), byte_order),
        Datatype::FloatingPoint { size: 4, byte_order } => format(Number::Float(Dtype::F32), byte_order),
        Datatype::FloatingPoint { size: 8, byte_order } => format(Number::Float(Dtype::F64), byte_order),
        // h5py saves bools as an enum.
        Datatype::Enum { base, .. } => usual_format(base),
        _ => None,
    }
}

/// The exact number format of a type. `message` is its dataset's raw datatype message. `None` if the type is not one
/// real number, or if `message` does not confirm one format.
///
/// `hdf5_reader` keeps only a number's size, which does not tell bf16 from f16, or show that some bits are padding. So
/// the message is searched for the properties of each format of that size.
pub fn exact_format(datatype: &Datatype, message: &[u8]) -> Option<NumberFormat> {
    let stored = usual_format(datatype)?;
    let message_has = |properties: &[u8]| {
        message
            .windows(properties.len())
            .any(|window| window == properties)
    };

    if !matches!(stored.number, Number::Float(_)) {
        // An integer's properties are the offset of its bits and their count, as two u16.
        let bits = 8 * stored.bytes() as u8;
        let has_no_padding = message_has(&[0, 0, bits, 0]);
        return has_no_padding.then_some(stored);
    }

    let mut candidates = FLOAT_PROPERTIES
        .iter()
        .filter(|(dtype, properties)| dtype.bytes() == stored.bytes() && message_has(properties));
    let &(dtype, _) = candidates.next()?;
    // A compound type may have fields of both f16 and bf16, and then it is unknown which one this is.
    if candidates.next().is_some() {
        return None;
    }
    Some(NumberFormat {
        number: Number::Float(dtype),
        ..stored
    })
}
