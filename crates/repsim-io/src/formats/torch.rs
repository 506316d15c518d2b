//! What `torch.save` writes: a zip archive with a pickle that describes the tensors, and one member for each *storage*,
//! which is PyTorch's word for a flat buffer of values that tensors are views into.

use repsim_core::Dtype;

use super::archive::Archive;
use super::pickle::{self, Call, Object, ObjectId, Pickle};
use super::{pickle_tree, sparse};
use crate::array::{Number, NumberFormat, Tensor};
use crate::budget::ReadBudget;
use crate::node::{Fault, Node};

/// Reads the object that was saved. All the archive's members lie in `folder`.
pub fn open(archive: &mut Archive, folder: &str, budget: ReadBudget) -> Result<Node<'static>, Fault> {
    let pickle_name = format!("{folder}/data.pkl");
    pickle::check_size(archive.member(&pickle_name)?.size(), budget)?;
    let pickle_bytes = archive.read(&pickle_name)?;

    let byte_order_name = format!("{folder}/byteorder");
    let has_byte_order = archive.zip.index_for_name(&byte_order_name).is_some();
    let big_endian = has_byte_order && archive.read(&byte_order_name)? == b"big";

    // The closure gives the node for an object that is a tensor, and `None` for any other object.
    pickle_tree::open(&pickle_bytes, budget, &mut |pickle, id| {
        let call = rebuilding_call(pickle, id)?;
        match TensorView::describe(pickle, call, big_endian) {
            Some(view) => Some(view.open(archive, folder)),
            None => unread_tensor(pickle, call).map(Ok),
        }
    })
}

/// A dense tensor, as a view into a storage.
struct TensorView<'a> {
    storage_key: &'a str,
    offset_bytes: u64,
    stored: NumberFormat,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> TensorView<'a> {
    /// `None` if the call does not make a dense tensor of real numbers.
    fn describe(pickle: &'a Pickle, call: Call, big_endian: bool) -> Option<Self> {
        let (&[storage, offset, shape, strides, _requires_grad, _hooks], further_arguments) =
            call.arguments.split_first_chunk()?;
        let storage = StorageReference::describe(pickle, storage)?;

        // `_rebuild_tensor_v2` takes the dtype from the storage's class, and `_rebuild_tensor_v3` has an argument for
        // it.
        let (dtype_name, metadata) = match call.function {
            "_rebuild_tensor_v2" => (storage.class, further_arguments.first()),
            "_rebuild_tensor_v3" => {
                let (&dtype, after_dtype) = further_arguments.split_first()?;
                (pickle.text(dtype)?, after_dtype.first())
            }
            _ => return None,
        };
        let stored = NumberFormat {
            number: number_type(dtype_name)?,
            big_endian,
            negated: metadata.is_some_and(|&metadata| has_negative_bit(pickle, metadata)),
        };

        Some(Self {
            storage_key: storage.key,
            offset_bytes: pickle.size(offset)?.checked_mul(stored.bytes())? as u64,
            stored,
            shape: pickle.sizes(shape)?,
            strides: pickle.sizes(strides)?,
        })
    }

    fn open(self, archive: &mut Archive, folder: &str) -> Result<Node<'static>, Fault> {
        let member = archive.member(&format!("{folder}/data/{}", self.storage_key))?;
        let bytes = member.bytes.start.saturating_add(self.offset_bytes)..member.bytes.end;
        let tensor = Tensor::strided(member.storage, bytes, self.stored, self.shape, self.strides)?;
        pickle_tree::scalar_or_array(tensor)
    }
}

/// How the pickle refers to a storage: by a "persistent id", which is a tuple that starts with a tag, the class and the
/// key.
struct StorageReference<'a> {
    /// Such as `FloatStorage`.
    class: &'a str,
    /// The name of the storage's member, within the archive's folder `data`.
    key: &'a str,
}

impl<'a> StorageReference<'a> {
    fn describe(pickle: &'a Pickle, id: ObjectId) -> Option<Self> {
        let Object::Persistent(persistent_id) = pickle.objects[id] else {
            return None;
        };
        let &[_tag, class, key, ..] = pickle.items(persistent_id)? else {
            return None;
        };
        Some(Self {
            class: pickle.text(class)?,
            key: pickle.text(key)?,
        })
    }
}

/// The call by which Python would rebuild the object `id`. `None` if the object is not the result of a call.
///
/// A parameter, a buffer and a tensor with attributes are wrappers around a plain tensor. For a wrapper, this returns
/// the inner tensor's call, such as `_rebuild_tensor_v2(...)`.
fn rebuilding_call<'a>(pickle: &'a Pickle, id: ObjectId) -> Option<Call<'a>> {
    let call = pickle.call(id)?;
    match (call.function, call.arguments) {
        ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[tensor, ..]) => pickle.call(tensor),
        ("_rebuild_from_type_v2", &[function, _class, arguments, _state]) => Some(Call {
            function: pickle.text(function)?,
            arguments: pickle.items(arguments)?,
        }),
        _ => Some(call),
    }
}

/// The node for a tensor that is not read, with advice on how to save it. `None` if the call makes no known kind of tensor.
fn unread_tensor(pickle: &Pickle, call: Call) -> Option<Node<'static>> {
    let cause = match call.function {
        "_rebuild_sparse_tensor" | "_rebuild_sparse_csr_tensor" => return Some(sparse::of_torch()),
        "_rebuild_qtensor" => "it is a quantized tensor; save its .dequantize()",
        "_rebuild_nested_tensor" | "_rebuild_njt" => "it is a nested tensor; pad or pool it, and save that",
        "_rebuild_meta_tensor_no_storage" => "it is a tensor on the meta device, which has no values",
        "_rebuild_tensor_v2" => {
            let storage = StorageReference::describe(pickle, *call.arguments.first()?)?;
            if !storage.class.starts_with("Complex") {
                return None;
            }
            "it is a complex tensor; save its torch.view_as_real()"
        }
        _ => return None,
    };
    Some(Node::unreadable(cause))
}

/// Whether a tensor's metadata say that each stored value stands for its negative.
fn has_negative_bit(pickle: &Pickle, metadata: ObjectId) -> bool {
    let Object::Dict(keys_and_values) = &pickle.objects[metadata] else {
        return false;
    };
    let (entries, _) = keys_and_values.as_chunks();
    entries
        .iter()
        .any(|&[key, value]| pickle.text(key) == Some("neg") && pickle.is_true(value))
}

/// The number type for the name of a storage's class, such as `FloatStorage`, or of a dtype that has no such class,
/// such as `uint16`.
fn number_type(name: &str) -> Option<Number> {
    let float8 = |exponent_bits| Number::Float8 {
        exponent_bits,
        // PyTorch's suffix `uz` stands for unsigned zero.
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
