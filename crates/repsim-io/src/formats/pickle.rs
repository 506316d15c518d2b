//! Parses a pickle as inert data. Nothing is imported or called: a call is only recorded.
//!
//! The crates for this either refuse PyTorch's persistent ids or bring a whole tensor library.

use std::collections::HashMap;

use crate::budget::ReadBudget;
use crate::limits;

const DAMAGED: &str = "its pickle is damaged";
/// How an error about the memory budget names a pickle.
const BUDGET_SUBJECT: &str = "its pickle, which is parsed whole";
/// The memory that one operation may add: an [`Object`], and the `Node` that `pickle_tree` makes of it.
const OPERATION_BYTES: u64 = 520;
/// A pickle's bytes are held twice at most: protocol 2 stores an array's bytes as Latin-1 text, and decoding copies them.
const COPIES: u64 = 2;

/// The opcodes of protocols 2 to 5, under the names that Python's `pickletools` gives them.
mod opcode {
    pub const PROTO: u8 = 0x80;
    pub const FRAME: u8 = 0x95;
    pub const STOP: u8 = b'.';
    pub const MARK: u8 = b'(';
    pub const READONLY_BUFFER: u8 = 0x98;

    // The memo.
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const MEMOIZE: u8 = 0x94;
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';

    // Changes to an object on the stack.
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const SETITEM: u8 = b's';
    pub const SETITEMS: u8 = b'u';
    pub const ADDITEMS: u8 = 0x90;
    pub const BUILD: u8 = b'b';

    // Scalars.
    pub const NONE: u8 = b'N';
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const BININT: u8 = b'J';
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const BINFLOAT: u8 = b'G';

    // Texts and bytes.
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const BINUNICODE: u8 = b'X';
    pub const BINUNICODE8: u8 = 0x8d;
    pub const SHORT_BINSTRING: u8 = b'U';
    pub const BINSTRING: u8 = b'T';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINBYTES: u8 = b'B';
    pub const BINBYTES8: u8 = 0x8e;
    pub const BYTEARRAY8: u8 = 0x96;

    // Containers.
    pub const EMPTY_DICT: u8 = b'}';
    pub const EMPTY_LIST: u8 = b']';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const TUPLE: u8 = b't';
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE2: u8 = 0x86;
    pub const TUPLE3: u8 = 0x87;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const FROZENSET: u8 = 0x91;

    // Classes, functions and calls.
    pub const GLOBAL: u8 = b'c';
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const REDUCE: u8 = b'R';
    pub const NEWOBJ: u8 = 0x81;
    pub const NEWOBJ_EX: u8 = 0x92;
    pub const BINPERSID: u8 = b'Q';
}

/// An index into [`Pickle::objects`]. Objects refer to each other by it, so sharing and cycles cost nothing.
pub type ObjectId = usize;

/// A Python object, as the pickle describes it.
#[derive(Debug)]
pub enum Object<'a> {
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Bool(bool),
    List(Vec<ObjectId>),
    Tuple(Vec<ObjectId>),
    /// Keys and values in turn.
    Dict(Vec<ObjectId>),
    /// A class or function, by its name within its module.
    Global(&'a str),
    /// The result of a call, which is recorded here and never made.
    Call {
        function: ObjectId,
        arguments: ObjectId,
        /// What Python would then pass to the result's `__setstate__`.
        state: Option<ObjectId>,
    },
    /// A reference to data outside the pickle, such as one of PyTorch's storages.
    Persistent(ObjectId),
    /// Anything that no reader needs, such as `None`, a float or a set.
    Other,
}

/// A call of a function or class, by its name.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub function: &'a str,
    pub arguments: &'a [ObjectId],
}

/// A parsed pickle. Its methods give `None` for an object of another type than the one that they read.
pub struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: ObjectId,
}

impl Pickle<'_> {
    /// The items of a list or a tuple.
    pub fn items(&self, id: ObjectId) -> Option<&[ObjectId]> {
        match &self.objects[id] {
            Object::List(items) | Object::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// A text, or the name of a class or function. Python 2's `str` arrives as bytes.
    pub fn text(&self, id: ObjectId) -> Option<&str> {
        match self.objects[id] {
            Object::Text(text) | Object::Global(text) => Some(text),
            Object::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The call whose result an object is.
    pub fn call(&self, id: ObjectId) -> Option<Call<'_>> {
        let Object::Call {
            function, arguments, ..
        } = self.objects[id]
        else {
            return None;
        };
        Some(Call {
            function: self.text(function)?,
            arguments: self.items(arguments)?,
        })
    }

    /// The items of the state that a call's result is given.
    pub fn state(&self, id: ObjectId) -> Option<&[ObjectId]> {
        match self.objects[id] {
            Object::Call { state, .. } => self.items(state?),
            _ => None,
        }
    }

    pub fn is_true(&self, id: ObjectId) -> bool {
        matches!(self.objects[id], Object::Bool(true) | Object::Int(1))
    }

    /// An integer that is not negative.
    pub fn size(&self, id: ObjectId) -> Option<usize> {
        match self.objects[id] {
            Object::Int(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// A shape, or strides. A list that is too long is cut to `limits::AXES + 1` items, so that a later check of that
    /// limit still fails.
    pub fn sizes(&self, id: ObjectId) -> Option<Vec<usize>> {
        self.items(id)?
            .iter()
            .take(limits::AXES as usize + 1)
            .map(|&item| self.size(item))
            .collect()
    }
}

/// Fails if a pickle of `len` bytes is too large to be read.
pub fn check_size(len: u64, budget: ReadBudget) -> Result<(), String> {
    limits::check("bytes of pickle", len, limits::PARSED_BYTES)?;
    budget.check_opening(BUDGET_SUBJECT, COPIES * len)
}

pub fn parse(bytes: &[u8], budget: ReadBudget) -> Result<Pickle<'_>, String> {
    let mut machine = Machine {
        unread: bytes,
        ..Machine::default()
    };
    let held_bytes = COPIES * bytes.len() as u64;

    // No operation adds more than one object, mark or item of a container, so counting operations bounds the memory.
    for operations in 0..limits::OBJECTS {
        if held_bytes + operations * OPERATION_BYTES > budget.for_opening() {
            // To advise a budget, assume that the unread bytes have as many operations per byte as those read so far.
            let read_bytes = (bytes.len() - machine.unread.len()).max(1) as u64;
            let total_operations = limits::OBJECTS.min(operations * bytes.len() as u64 / read_bytes);
            return Err(budget.refusal(BUDGET_SUBJECT, held_bytes + total_operations * OPERATION_BYTES));
        }

        let code = *machine.unread.split_off_first().ok_or(DAMAGED)?;
        if code == opcode::STOP {
            return Ok(Pickle {
                root: machine.stack.pop().ok_or(DAMAGED)?,
                objects: machine.objects,
            });
        }
        machine
            .execute(code)
            .ok_or_else(|| format!("{DAMAGED}, or uses the unsupported operation {code:#04x}"))?;
    }
    Err(format!("its pickle has over {} objects", limits::OBJECTS))
}

/// The stack machine that a pickle is a program for. Its methods give `None` if the pickle is damaged.
#[derive(Default)]
struct Machine<'a> {
    unread: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<ObjectId>,
    /// The stack's height at each `MARK` that is still open.
    marks: Vec<usize>,
    memo: HashMap<u64, ObjectId>,
}

impl<'a> Machine<'a> {
    /// Runs one operation, and reads its argument if it has one.
    fn execute(&mut self, code: u8) -> Option<()> {
        match code {
            // Neither the protocol's number nor a frame's length is needed.
            opcode::PROTO => _ = self.read_bytes(1)?,
            opcode::FRAME => _ = self.read_bytes(8)?,
            opcode::READONLY_BUFFER => {}
            opcode::MARK => self.marks.push(self.stack.len()),

            opcode::BINPUT | opcode::LONG_BINPUT => {
                let key = self.read_unsigned(if code == opcode::BINPUT { 1 } else { 4 })?;
                self.memo.insert(key, self.top()?);
            }
            opcode::MEMOIZE => {
                let key = self.memo.len() as u64;
                self.memo.insert(key, self.top()?);
            }
            opcode::BINGET | opcode::LONG_BINGET => {
                let key = self.read_unsigned(if code == opcode::BINGET { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
            }

            opcode::APPEND => {
                let item = self.pop_many(1)?;
                self.append(item)?;
            }
            opcode::APPENDS | opcode::ADDITEMS => {
                let items = self.pop_to_mark()?;
                self.append(items)?;
            }
            opcode::SETITEM => {
                let key_and_value = self.pop_many(2)?;
                self.set_items(key_and_value)?;
            }
            opcode::SETITEMS => {
                let keys_and_values = self.pop_to_mark()?;
                self.set_items(keys_and_values)?;
            }
            opcode::BUILD => {
                let new_state = self.stack.pop()?;
                if let Object::Call { state, .. } = self.top_object()? {
                    *state = Some(new_state);
                }
            }

            _ => {
                let object = self.construct(code)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Some(())
    }

    /// Runs an operation that makes a new object. `None` also if `code` is not supported.
    fn construct(&mut self, code: u8) -> Option<Object<'a>> {
        Some(match code {
            opcode::NEWTRUE => Object::Bool(true),
            opcode::NEWFALSE => Object::Bool(false),
            opcode::BININT1 => Object::Int(self.read_unsigned(1)? as i64),
            opcode::BININT2 => Object::Int(self.read_unsigned(2)? as i64),
            opcode::BININT => Object::Int(i64::from(self.read_unsigned(4)? as i32)),
            opcode::LONG1 => long_integer(self.read_length_prefixed(1)?),

            opcode::SHORT_BINUNICODE => utf_8_text(self.read_length_prefixed(1)?),
            opcode::BINUNICODE => utf_8_text(self.read_length_prefixed(4)?),
            opcode::BINUNICODE8 => utf_8_text(self.read_length_prefixed(8)?),
            opcode::SHORT_BINSTRING | opcode::SHORT_BINBYTES => Object::Bytes(self.read_length_prefixed(1)?),
            opcode::BINSTRING | opcode::BINBYTES => Object::Bytes(self.read_length_prefixed(4)?),
            opcode::BINBYTES8 | opcode::BYTEARRAY8 => Object::Bytes(self.read_length_prefixed(8)?),

            opcode::EMPTY_DICT => Object::Dict(Vec::new()),
            opcode::EMPTY_LIST => Object::List(Vec::new()),
            opcode::EMPTY_TUPLE => Object::Tuple(Vec::new()),
            opcode::TUPLE => Object::Tuple(self.pop_to_mark()?),
            opcode::TUPLE1 => Object::Tuple(self.pop_many(1)?),
            opcode::TUPLE2 => Object::Tuple(self.pop_many(2)?),
            opcode::TUPLE3 => Object::Tuple(self.pop_many(3)?),

            opcode::GLOBAL => {
                let _module = self.read_line()?;
                Object::Global(self.read_line()?)
            }
            opcode::STACK_GLOBAL => {
                let [_module, name] = self.pop_array()?;
                let Object::Text(name) = self.objects[name] else {
                    return None;
                };
                Object::Global(name)
            }
            opcode::REDUCE | opcode::NEWOBJ => {
                let [function, arguments] = self.pop_array()?;
                // Python 2 gives an `OrderedDict` its items as an argument. That stays a call, so that the items are
                // reported as skipped, and not taken for an empty dict.
                let has_no_arguments =
                    matches!(&self.objects[arguments], Object::Tuple(items) if items.is_empty());
                match self.objects[function] {
                    Object::Global("defaultdict") => Object::Dict(Vec::new()),
                    Object::Global("OrderedDict") if has_no_arguments => Object::Dict(Vec::new()),
                    _ => Object::Call {
                        function,
                        arguments,
                        state: None,
                    },
                }
            }
            opcode::NEWOBJ_EX => {
                let [function, arguments, _keywords] = self.pop_array()?;
                Object::Call {
                    function,
                    arguments,
                    state: None,
                }
            }
            opcode::BINPERSID => Object::Persistent(self.stack.pop()?),

            opcode::NONE | opcode::EMPTY_SET => Object::Other,
            opcode::LONG4 => {
                self.read_length_prefixed(4)?;
                Object::Other
            }
            opcode::BINFLOAT => {
                self.read_bytes(8)?;
                Object::Other
            }
            opcode::FROZENSET => {
                self.pop_to_mark()?;
                Object::Other
            }
            _ => return None,
        })
    }

    fn read_bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.unread.split_off(..count)
    }

    /// Reads a little-endian integer of `width` bytes, which is at most 8.
    fn read_unsigned(&mut self, width: usize) -> Option<u64> {
        let mut padded = [0; 8];
        padded[..width].copy_from_slice(self.read_bytes(width)?);
        Some(u64::from_le_bytes(padded))
    }

    /// Reads a length of `prefix_width` bytes, and then that many bytes.
    fn read_length_prefixed(&mut self, prefix_width: usize) -> Option<&'a [u8]> {
        let len = self.read_unsigned(prefix_width)?;
        self.read_bytes(len.try_into().ok()?)
    }

    fn read_line(&mut self) -> Option<&'a str> {
        let newline = self.unread.iter().position(|&byte| byte == b'\n')?;
        let line = self.read_bytes(newline + 1)?;
        Some(str::from_utf8(line).ok()?.trim_end())
    }

    fn top(&self) -> Option<ObjectId> {
        self.stack.last().copied()
    }

    fn top_object(&mut self) -> Option<&mut Object<'a>> {
        let id = self.top()?;
        Some(&mut self.objects[id])
    }

    /// Pops `count` objects, and gives them in the order in which they were pushed.
    fn pop_many(&mut self, count: usize) -> Option<Vec<ObjectId>> {
        let start = self.stack.len().checked_sub(count)?;
        Some(self.stack.split_off(start))
    }

    fn pop_array<const N: usize>(&mut self) -> Option<[ObjectId; N]> {
        self.pop_many(N)?.try_into().ok()
    }

    /// Pops all that was pushed since the last `MARK`.
    fn pop_to_mark(&mut self) -> Option<Vec<ObjectId>> {
        let mark = self.marks.pop()?;
        self.pop_many(self.stack.len().checked_sub(mark)?)
    }

    /// Adds items to the container on top of the stack.
    fn append(&mut self, new_items: Vec<ObjectId>) -> Option<()> {
        if let Object::List(items) | Object::Dict(items) = self.top_object()? {
            items.extend(new_items);
        }
        Some(())
    }

    /// Adds entries to the dict on top of the stack.
    fn set_items(&mut self, keys_and_values: Vec<ObjectId>) -> Option<()> {
        let object = self.top_object()?;
        // A subclass of dict, such as a model's output, is made by a call and then given its items.
        if let Object::Call { .. } = object {
            *object = Object::Dict(keys_and_values);
            return Some(());
        }
        self.append(keys_and_values)
    }
}

fn utf_8_text(bytes: &[u8]) -> Object<'_> {
    str::from_utf8(bytes).map_or(Object::Other, Object::Text)
}

/// An integer from its little-endian two's complement, if it fits an i64.
fn long_integer(bytes: &[u8]) -> Object<'static> {
    if bytes.len() > size_of::<i64>() {
        return Object::Other;
    }
    let is_negative = bytes.last().is_some_and(|&top_byte| top_byte >= 0x80);
    let mut sign_extended = if is_negative { [0xff; 8] } else { [0; 8] };
    sign_extended[..bytes.len()].copy_from_slice(bytes);
    Object::Int(i64::from_le_bytes(sign_extended))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordered_dict_with_its_items_as_an_argument_is_not_taken_for_empty() {
        let parsed = |bytes: &'static [u8]| parse(bytes, ReadBudget(1 << 30)).unwrap();

        // `OrderedDict(a=1)`, as Python 3 and Python 2 write it.
        let python_3 = parsed(b"\x80\x02ccollections\nOrderedDict\n)RX\x01\0\0\0aK\x01s.");
        assert!(matches!(&python_3.objects[python_3.root], Object::Dict(items) if items.len() == 2));
        let python_2 = parsed(b"\x80\x02ccollections\nOrderedDict\n]](U\x01aK\x01ea\x85R.");
        assert_eq!(python_2.call(python_2.root).unwrap().function, "OrderedDict");
    }
}
