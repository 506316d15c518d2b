//! The plain data in a pickle: dicts, lists, texts, and NumPy's arrays and scalars.

use std::borrow::Cow;
use std::collections::HashMap;

use super::numpy::Type;
use super::pickle::{self, Id, Object, Pickle};
use super::sparse;
use crate::array::{Storage, Tensor, column_major, row_major};
use crate::budget::ReadBudget;
use crate::limits;
use crate::node::{Fault, Node};

/// Reads an object that the pickle alone cannot give, if it is one.
pub type Outside<'a> = &'a mut dyn FnMut(&Pickle, Id) -> Option<Result<Node<'static>, Fault>>;

struct Reader<'a> {
    pickle: &'a Pickle<'a>,
    outside: Outside<'a>,
    /// An array may be referred to many times, and is unpacked once.
    arrays: HashMap<Id, Node<'static>>,
    /// Each object counts once for every reference to it, and a text once more for every 64 bytes.
    visits: usize,
}

pub fn open(bytes: &[u8], budget: ReadBudget, outside: Outside) -> Result<Node<'static>, Fault> {
    let pickle = pickle::parse(bytes, budget)?;
    Reader {
        pickle: &pickle,
        outside,
        arrays: HashMap::new(),
        visits: 0,
    }
    .visit(pickle.root, 0)
}

impl<'a> Reader<'a> {
    fn visit(&mut self, id: Id, depth: u64) -> Result<Node<'static>, Fault> {
        let pickle = self.pickle;
        self.visits += 1 + pickle.name(id).map_or(0, |text| text.len() / 64);
        limits::check("objects", self.visits as u64, limits::OBJECTS)?;
        limits::check("levels of nesting", depth, limits::NESTING)?;
        let mut each = |items: &[Id]| {
            items
                .iter()
                .map(|&item| self.visit(item, depth + 1))
                .collect::<Result<Vec<_>, _>>()
        };
        Ok(match &pickle.objects[id] {
            Object::Int(number) => Node::Label(number.to_string()),
            Object::Text(_) | Object::Bytes(_) => pickle
                .name(id)
                .map_or(Node::Nothing, |text| Node::Label(text.into())),
            Object::List(items) => Node::List(each(items)?),
            Object::Tuple(items) => Node::Tuple(each(items)?),
            Object::Dict(items) => {
                let mut nodes = each(items)?.into_iter();
                let mut entries = Vec::new();
                while let (Some(key), Some(value)) = (nodes.next(), nodes.next()) {
                    let key = if let Node::Label(key) = key {
                        key
                    } else {
                        format!("item{}", entries.len())
                    };
                    limits::check("bytes in a name", key.len() as u64, limits::NAME_BYTES)?;
                    entries.push((key, value));
                }
                Node::Dict(entries)
            }
            Object::Call(..) => match self.arrays.get(&id) {
                Some(node) => node.clone(),
                None => {
                    let made = (self.outside)(pickle, id)
                        .or_else(|| self.numpy(id, depth))
                        .transpose()?;
                    let node = made.unwrap_or_else(|| unread_object(pickle, id));
                    self.arrays.extend(node.array().map(|_| (id, node.clone())));
                    node
                }
            },
            _ => Node::Nothing,
        })
    }

    fn kind(&self, dtype: Id) -> Option<Type> {
        let ("dtype", &[code, ..]) = self.pickle.call(dtype)? else {
            return None;
        };
        let order = self.pickle.name(*self.pickle.state(dtype)?.get(1)?)?;
        Some(Type::parse(&format!("{order}{}", self.pickle.name(code)?)))
    }

    /// Protocol 2 has no bytes, and writes them as Latin-1 text.
    fn bytes(&self, id: Id) -> Option<Cow<'a, [u8]>> {
        match (&self.pickle.objects[id], self.pickle.call(id)) {
            (Object::Bytes(bytes), _) => Some(Cow::Borrowed(bytes)),
            (_, Some(("encode", &[text, _]))) => self
                .pickle
                .name(text)?
                .chars()
                .map(|c| u8::try_from(c).ok())
                .collect(),
            (_, Some(("bytes", []))) => Some(Cow::Borrowed(&[])),
            _ => None,
        }
    }

    /// `None` unless the object is an array, a scalar or a path.
    fn numpy(&mut self, id: Id, depth: u64) -> Option<Result<Node<'static>, Fault>> {
        let pickle = self.pickle;
        let (dtype, shape, is_fortran, data) = match (pickle.call(id)?, pickle.state(id)) {
            (("_reconstruct", _), Some(&[_, shape, dtype, order, data])) => {
                (dtype, pickle.sizes(shape)?, pickle.is_true(order), data)
            }
            (("_frombuffer", &[data, dtype, shape, order]), _) => {
                (dtype, pickle.sizes(shape)?, pickle.name(order)? == "F", data)
            }
            (("scalar", &[dtype, data]), _) => (dtype, Vec::new(), false, data),
            (("PosixPath" | "WindowsPath", parts), _) => {
                let parts = parts
                    .iter()
                    .map(|&part| pickle.name(part))
                    .collect::<Option<Vec<_>>>()?;
                self.visits += parts.iter().map(|part| 1 + part.len() / 64).sum::<usize>();
                return Some(Ok(Node::Label(parts.join("/").replacen("//", "/", 1))));
            }
            _ => return None,
        };
        let kind = self.kind(dtype)?;
        if let Type::Object = kind {
            return Some(self.visit(
                if shape.is_empty() {
                    *pickle.items(data)?.first()?
                } else {
                    data
                },
                depth + 1,
            ));
        }
        let bytes = self.bytes(data)?;
        let Type::Number(stored) = kind else {
            self.visits += bytes.len() / 64;
            return Some(Ok(kind.others(&shape, &bytes)));
        };
        let strides = if is_fortran {
            column_major(&shape)
        } else {
            row_major(&shape)
        };
        let array = || {
            scalar_or_array(Tensor::strided(
                Storage::of(&bytes)?,
                0..bytes.len() as u64,
                stored,
                shape,
                strides,
            )?)
        };
        Some(array())
    }
}

/// Says what an object is, where that is known.
fn unread_object(pickle: &Pickle, id: Id) -> Node<'static> {
    let class = match pickle.call(id) {
        Some(("_reconstructor", &[class, ..])) => pickle.name(class),
        call => call.map(|(function, _)| function),
    };
    class.and_then(sparse::of_scipy_class).unwrap_or_else(|| {
        Node::unread("it is a pickled object, which could run code; save an array or a dict of arrays")
    })
}

/// Ids are often a list of scalars.
pub fn scalar_or_array(tensor: Tensor) -> Result<Node<'static>, Fault> {
    Ok(match tensor.shape() {
        [] if !tensor.holds_floats() => Node::Label(tensor.scalar_label()?),
        [] => Node::Nothing,
        _ => tensor.into(),
    })
}
