//! Turns the plain data in a pickle into a tree of nodes: dicts, lists, texts, paths, and NumPy's arrays and scalars.

use std::borrow::Cow;
use std::collections::HashMap;

use super::numpy_dtype::NumpyDtype;
use super::pickle::{self, Object, ObjectId, Pickle};
use super::sparse;
use crate::array::{NumberFormat, Storage, Tensor, column_major, row_major};
use crate::budget::ReadBudget;
use crate::limits;
use crate::node::{Fault, Node};

/// Each reference to a text copies it into the tree. So a text counts towards [`limits::OBJECTS`] by its length: one
/// more object for every this many bytes.
const TEXT_BYTES_PER_OBJECT: usize = 64;

/// Reads an object whose data lie outside the pickle, such as a PyTorch tensor. Gives `None` for any other object.
pub type ExternalReader<'a> = &'a mut dyn FnMut(&Pickle, ObjectId) -> Option<Result<Node<'static>, Fault>>;

pub fn open(bytes: &[u8], budget: ReadBudget, read_external: ExternalReader) -> Result<Node<'static>, Fault> {
    let pickle = pickle::parse(bytes, budget)?;
    let mut builder = TreeBuilder {
        pickle: &pickle,
        read_external,
        array_cache: HashMap::new(),
        visits: 0,
    };
    let depth = 0;
    builder.visit(pickle.root, depth)
}

struct TreeBuilder<'a> {
    pickle: &'a Pickle<'a>,
    read_external: ExternalReader<'a>,
    /// The node of each array that has been read, since a pickle may refer to one array many times.
    array_cache: HashMap<ObjectId, Node<'static>>,
    /// The objects visited so far, which [`limits::OBJECTS`] bounds. An object counts once for every reference to it.
    visits: usize,
}

impl TreeBuilder<'_> {
    fn visit(&mut self, id: ObjectId, depth: u64) -> Result<Node<'static>, Fault> {
        let pickle = self.pickle;
        let text_bytes = pickle.text(id).map_or(0, str::len);
        self.visits += 1 + text_bytes / TEXT_BYTES_PER_OBJECT;
        limits::check("objects", self.visits as u64, limits::OBJECTS)?;
        limits::check("levels of nesting", depth, limits::NESTING)?;

        Ok(match &pickle.objects[id] {
            Object::Int(number) => Node::Label(number.to_string()),
            Object::Text(_) | Object::Bytes(_) => match pickle.text(id) {
                Some(text) => Node::Label(text.into()),
                None => Node::Nothing,
            },
            Object::List(items) => Node::List(self.visit_items(items, depth)?),
            Object::Tuple(items) => Node::Tuple(self.visit_items(items, depth)?),
            Object::Dict(keys_and_values) => self.visit_dict(keys_and_values, depth)?,
            Object::Call { .. } => self.visit_call(id, depth)?,
            _ => Node::Nothing,
        })
    }

    /// The items of a container that lies at `depth`.
    fn visit_items(&mut self, items: &[ObjectId], depth: u64) -> Result<Vec<Node<'static>>, Fault> {
        items.iter().map(|&item| self.visit(item, depth + 1)).collect()
    }

    /// An entry whose key is neither a text nor an integer is named by its position, as `item3`.
    fn visit_dict(&mut self, keys_and_values: &[ObjectId], depth: u64) -> Result<Node<'static>, Fault> {
        let mut nodes = self.visit_items(keys_and_values, depth)?.into_iter();
        let mut entries = Vec::new();
        while let (Some(key), Some(value)) = (nodes.next(), nodes.next()) {
            let name = match key {
                Node::Label(name) => name,
                _ => format!("item{}", entries.len()),
            };
            limits::check("bytes in a name", name.len() as u64, limits::NAME_BYTES)?;
            entries.push((name, value));
        }
        Ok(Node::Dict(entries))
    }

    /// The node for an object that Python would make by calling a function or class, as it does arrays, tensors and
    /// paths.
    fn visit_call(&mut self, id: ObjectId, depth: u64) -> Result<Node<'static>, Fault> {
        if let Some(node) = self.array_cache.get(&id) {
            return Ok(node.clone());
        }

        let pickle = self.pickle;
        let node = if let Some(external) = (self.read_external)(pickle, id) {
            external?
        } else if let Some(parts) = path_parts(pickle, id) {
            self.path_node(&parts)
        } else if let Some(array) = NumpyArray::describe(pickle, id) {
            let node = self.array_node(array, depth)?;
            node.unwrap_or_else(|| unread_object(pickle, id))
        } else {
            unread_object(pickle, id)
        };

        if node.array().is_some() {
            self.array_cache.insert(id, node.clone());
        }
        Ok(node)
    }

    /// A `pathlib.Path` as a label.
    fn path_node(&mut self, parts: &[&str]) -> Node<'static> {
        for part in parts {
            self.visits += 1 + part.len() / TEXT_BYTES_PER_OBJECT;
        }
        // The first part of an absolute path is a slash itself, which joining would double.
        Node::Label(parts.join("/").replacen("//", "/", 1))
    }

    /// `None` if the array's data are not in a form that NumPy writes.
    fn array_node(&mut self, array: NumpyArray, depth: u64) -> Result<Option<Node<'static>>, Fault> {
        let pickle = self.pickle;

        // The data of an object array are a list of its elements. An array without axes, which is how `numpy.save`
        // wraps a dict, stands for its only element.
        if let NumpyDtype::Object = array.dtype {
            let contents = if array.shape.is_empty() {
                let Some(&[only_item, ..]) = pickle.items(array.data) else {
                    return Ok(None);
                };
                only_item
            } else {
                array.data
            };
            return Ok(Some(self.visit(contents, depth + 1)?));
        }

        let Some(values) = bytes_object(pickle, array.data) else {
            return Ok(None);
        };
        if let NumpyDtype::Number(stored) = array.dtype {
            return Ok(Some(scalar_or_array(array.into_tensor(stored, &values)?)?));
        }
        self.visits += values.len() / TEXT_BYTES_PER_OBJECT;
        Ok(Some(array.dtype.non_numeric_node(&array.shape, &values)))
    }
}

/// A pickled NumPy array or scalar.
struct NumpyArray {
    dtype: NumpyDtype,
    shape: Vec<usize>,
    is_column_major: bool,
    data: ObjectId,
}

impl NumpyArray {
    /// `None` unless the object comes from one of the three functions through which NumPy unpickles.
    fn describe(pickle: &Pickle, id: ObjectId) -> Option<Self> {
        let call = pickle.call(id)?;
        match (call.function, call.arguments) {
            ("_reconstruct", _) => {
                let &[_version, shape, dtype, is_fortran, data] = pickle.state(id)? else {
                    return None;
                };
                Some(Self {
                    dtype: numpy_dtype(pickle, dtype)?,
                    shape: pickle.sizes(shape)?,
                    is_column_major: pickle.is_true(is_fortran),
                    data,
                })
            }
            ("_frombuffer", &[data, dtype, shape, order]) => Some(Self {
                dtype: numpy_dtype(pickle, dtype)?,
                shape: pickle.sizes(shape)?,
                is_column_major: pickle.text(order)? == "F",
                data,
            }),
            ("scalar", &[dtype, data]) => Some(Self {
                dtype: numpy_dtype(pickle, dtype)?,
                shape: Vec::new(),
                is_column_major: false,
                data,
            }),
            _ => None,
        }
    }

    fn into_tensor(self, stored: NumberFormat, values: &[u8]) -> Result<Tensor, Fault> {
        let strides = if self.is_column_major {
            column_major(&self.shape)
        } else {
            row_major(&self.shape)
        };
        let storage = Storage::copy_of(values)?;
        Ok(Tensor::strided(
            storage,
            0..values.len() as u64,
            stored,
            self.shape,
            strides,
        )?)
    }
}

/// A pickled `numpy.dtype`. Its first argument is a code such as `f4`, and its state has the byte order.
fn numpy_dtype(pickle: &Pickle, id: ObjectId) -> Option<NumpyDtype> {
    let call = pickle.call(id)?;
    let ("dtype", &[code, ..]) = (call.function, call.arguments) else {
        return None;
    };
    let &[_version, byte_order, ..] = pickle.state(id)? else {
        return None;
    };
    let name = format!("{}{}", pickle.text(byte_order)?, pickle.text(code)?);
    Some(NumpyDtype::parse(&name))
}

/// The contents of a `bytes` object. Protocol 2 has no opcode for one. It writes the call `encode(text, "latin1")`,
/// with one character for each byte, or `bytes()` if there are none.
fn bytes_object<'a>(pickle: &Pickle<'a>, id: ObjectId) -> Option<Cow<'a, [u8]>> {
    if let Object::Bytes(bytes) = pickle.objects[id] {
        return Some(Cow::Borrowed(bytes));
    }
    let call = pickle.call(id)?;
    match (call.function, call.arguments) {
        ("encode", &[text, _encoding]) => {
            let characters = pickle.text(text)?.chars();
            characters.map(|character| u8::try_from(character).ok()).collect()
        }
        ("bytes", []) => Some(Cow::Borrowed(&[])),
        _ => None,
    }
}

/// The parts of a `pathlib.Path`. `None` for any other object.
fn path_parts<'a>(pickle: &'a Pickle, id: ObjectId) -> Option<Vec<&'a str>> {
    let call = pickle.call(id)?;
    if !matches!(call.function, "PosixPath" | "WindowsPath") {
        return None;
    }
    call.arguments.iter().map(|&part| pickle.text(part)).collect()
}

/// The node for an object that is not read. A sparse matrix gets advice of its own.
fn unread_object(pickle: &Pickle, id: ObjectId) -> Node<'static> {
    class_name(pickle, id)
        .and_then(sparse::of_scipy_class)
        .unwrap_or_else(|| {
            Node::unreadable(
                "it is a pickled object, which could run code; save an array or a dict of arrays",
            )
        })
}

/// The class that is called to make an object, directly or through `copyreg._reconstructor`.
fn class_name<'a>(pickle: &'a Pickle, id: ObjectId) -> Option<&'a str> {
    let call = pickle.call(id)?;
    match (call.function, call.arguments) {
        ("_reconstructor", &[class, ..]) => pickle.text(class),
        _ => Some(call.function),
    }
}

/// The node for a tensor. An integer without axes becomes a label, since ids are often a list of such scalars. A float
/// without axes is dropped.
pub fn scalar_or_array(tensor: Tensor) -> Result<Node<'static>, Fault> {
    Ok(match tensor.shape() {
        [] if !tensor.holds_floats() => Node::Label(tensor.scalar_label()?),
        [] => Node::Nothing,
        _ => tensor.into(),
    })
}
