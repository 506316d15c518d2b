//! What `torch.save` writes: a pickle that describes tensors, and one archive member for each storage.

use repsim_core::Dtype;

use super::archive::Archive;
use super::pickle::{self, Id, Object, Pickle};
use super::{pickled, sparse};
use crate::array::{Number, Stored, Tensor};
use crate::budget::ReadBudget;
use crate::node::{Fault, Node};

pub fn open(archive: &mut Archive, folder: &str, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let name = format!("{folder}/data.pkl");
    let (_, place) = archive.member(&name)?;
    pickle::check_size(place.end - place.start, budget)?;
    let bytes = archive.read(&name)?;
    let byte_order = format!("{folder}/byteorder");
    let big_endian =
        archive.zip.index_for_name(&byte_order).is_some() && archive.read(&byte_order)? == b"big";
    pickled::open(&bytes, budget, &mut |pickle, id| {
        let (function, arguments) = rebuilding_call(pickle, id)?;
        let Some(View {
            key,
            offset,
            stored,
            shape,
            strides,
        }) = view(pickle, function, arguments)
        else {
            return unread_tensor(pickle, function, arguments).map(Ok);
        };
        Some(
            archive
                .member(&format!("{folder}/data/{key}"))
                .and_then(|(storage, bytes)| {
                    let bytes = bytes.start.saturating_add(offset)..bytes.end;
                    let stored = Stored { big_endian, ..stored };
                    pickled::scalar_or_array(Tensor::strided(storage, bytes, stored, shape, strides)?)
                }),
        )
    })
}

/// A tensor's place in its storage.
struct View<'a> {
    key: &'a str,
    /// In bytes.
    offset: u64,
    stored: Stored,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

/// The function that makes a tensor, and its arguments. A parameter, a buffer, and a tensor with attributes of its own
/// each wrap a plain tensor.
fn rebuilding_call<'a>(pickle: &'a Pickle, id: Id) -> Option<(&'a str, &'a [Id])> {
    match pickle.call(id)? {
        ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[tensor, ..]) => pickle.call(tensor),
        ("_rebuild_from_type_v2", &[function, _, arguments, _]) => {
            Some((pickle.name(function)?, pickle.items(arguments)?))
        }
        call => Some(call),
    }
}

/// The name of a storage's class, and its key in the archive.
fn storage<'a>(pickle: &'a Pickle, id: Id) -> Option<(&'a str, &'a str)> {
    let Object::Persistent(storage) = pickle.objects[id] else {
        return None;
    };
    let &[_, class, key, ..] = pickle.items(storage)? else {
        return None;
    };
    Some((pickle.name(class)?, pickle.name(key)?))
}

/// Says what kind of tensor it is, and how to save it. `None` if the call makes no tensor of a known kind.
fn unread_tensor(pickle: &Pickle, function: &str, arguments: &[Id]) -> Option<Node<'static>> {
    let is_complex = || Some(storage(pickle, *arguments.first()?)?.0.starts_with("Complex"));
    Some(Node::unread(match function {
        "_rebuild_sparse_tensor" | "_rebuild_sparse_csr_tensor" => return Some(sparse::of_torch()),
        "_rebuild_qtensor" => "it is a quantized tensor; save its .dequantize()",
        "_rebuild_nested_tensor" | "_rebuild_njt" => "it is a nested tensor; pad or pool it, and save that",
        "_rebuild_meta_tensor_no_storage" => "it is a tensor on the meta device, which has no values",
        "_rebuild_tensor_v2" if is_complex()? => "it is a complex tensor; save its torch.view_as_real()",
        _ => return None,
    }))
}

/// `None` if the call does not make a dense tensor of real numbers.
fn view<'a>(pickle: &'a Pickle, function: &str, arguments: &[Id]) -> Option<View<'a>> {
    let &[storage_id, offset, shape, strides, _, _, ref rest @ ..] = arguments else {
        return None;
    };
    let (class, key) = storage(pickle, storage_id)?;
    let (kind, flags) = match function {
        "_rebuild_tensor_v2" => (class, rest.first()),
        "_rebuild_tensor_v3" => (pickle.name(*rest.first()?)?, rest.get(1)),
        _ => return None,
    };
    let negated = flags.is_some_and(|&flags| match &pickle.objects[flags] {
        Object::Dict(flags) => flags
            .as_chunks()
            .0
            .iter()
            .any(|&[flag, on]| pickle.name(flag) == Some("neg") && pickle.is_true(on)),
        _ => false,
    });
    let stored = Stored {
        negated,
        ..number(kind)?.into()
    };
    let offset = pickle.size(offset)?.checked_mul(stored.bytes())? as u64;
    Some(View {
        key,
        offset,
        stored,
        shape: pickle.sizes(shape)?,
        strides: pickle.sizes(strides)?,
    })
}

/// From a storage's class, or from a dtype that has none.
fn number(name: &str) -> Option<Number> {
    let float8 = |exponent_bits| Number::Float8 {
        exponent_bits,
        unsigned_zero: name.ends_with("uz"),
    };
    Some(match name.trim_end_matches("Storage") {
        "Half" => Number::Float(Dtype::F16),
        "BFloat16" => Number::Float(Dtype::Bf16),
        "Float" => Number::Float(Dtype::F32),
        "Double" => Number::Float(Dtype::F64),
        "Char" => Number::Signed(1),
        "Short" => Number::Signed(2),
        "Int" => Number::Signed(4),
        "Long" => Number::Signed(8),
        "Byte" | "Bool" => Number::Unsigned(1),
        "uint16" => Number::Unsigned(2),
        "uint32" => Number::Unsigned(4),
        "uint64" => Number::Unsigned(8),
        "float8_e4m3fn" | "float8_e4m3fnuz" => float8(4),
        "float8_e5m2" | "float8_e5m2fnuz" => float8(5),
        _ => return None,
    })
}
