//! Reads a pickle as inert data. Nothing is imported or called: a call is only written down.
//!
//! The crates for this either refuse PyTorch's persistent ids or bring a whole tensor library.

use std::collections::HashMap;

use crate::budget::ReadBudget;
use crate::limits;

/// Objects refer to each other by their place in one list, so sharing and cycles cost nothing.
pub type Id = usize;

#[derive(Debug)]
pub enum Object<'a> {
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Bool(bool),
    List(Vec<Id>),
    Tuple(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A class or function, by its name within its module.
    Global(&'a str),
    /// A function, its arguments, and the state that its result is then given.
    Call(Id, Id, Option<Id>),
    /// Something that the pickle leaves to its reader, as PyTorch does with storages.
    Persistent(Id),
    Other,
}

/// A pickle's objects, with ways to look into them.
pub struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Id,
}

impl Pickle<'_> {
    pub fn items(&self, id: Id) -> Option<&[Id]> {
        if let Object::List(items) | Object::Tuple(items) = &self.objects[id] {
            Some(items)
        } else {
            None
        }
    }

    /// A text, or the name of a class or function.
    pub fn name(&self, id: Id) -> Option<&str> {
        match self.objects[id] {
            Object::Text(name) | Object::Global(name) => Some(name),
            Object::Bytes(name) => str::from_utf8(name).ok(),
            _ => None,
        }
    }

    /// A function's name, and its arguments.
    pub fn call(&self, id: Id) -> Option<(&str, &[Id])> {
        let Object::Call(function, arguments, _) = self.objects[id] else {
            return None;
        };
        Some((self.name(function)?, self.items(arguments)?))
    }

    pub fn state(&self, id: Id) -> Option<&[Id]> {
        if let Object::Call(_, _, state) = self.objects[id] {
            self.items(state?)
        } else {
            None
        }
    }

    pub fn is_true(&self, id: Id) -> bool {
        matches!(self.objects[id], Object::Bool(true) | Object::Int(1))
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Object::Int(number) = self.objects[id] {
            number.try_into().ok()
        } else {
            None
        }
    }

    pub fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        self.items(id)?
            .iter()
            .take(limits::AXES as usize + 1)
            .map(|&id| self.size(id))
            .collect()
    }
}

const DAMAGED: &str = "its pickle is damaged";

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

/// What one operation may add: an object, and the node that is made of it.
const OPERATION_BYTES: u64 = 520;
/// A pickle is held whole, and an array in it may be decoded from text.
const COPIES: u64 = 2;
const HELD_WHOLE: &str = "its pickle, which is parsed whole";

/// Fails if a pickle of `len` bytes is too large to be read.
pub fn check_size(len: u64, budget: ReadBudget) -> Result<(), String> {
    limits::check("bytes of pickle", len, limits::PARSED_BYTES)?;
    budget.check_opening(HELD_WHOLE, COPIES * len)
}

pub fn parse(bytes: &[u8], budget: ReadBudget) -> Result<Pickle<'_>, String> {
    let mut machine = Machine {
        rest: bytes,
        ..Machine::default()
    };
    let held_bytes = COPIES * bytes.len() as u64;
    // No operation adds more than one object, mark or place in a container.
    for operations in 0..limits::OBJECTS {
        if held_bytes + operations * OPERATION_BYTES > budget.for_opening() {
            // The rest is taken to be like what has been read.
            let read_bytes = (bytes.len() - machine.rest.len()).max(1) as u64;
            let all_operations = limits::OBJECTS.min(operations * bytes.len() as u64 / read_bytes);
            return Err(budget.refusal(HELD_WHOLE, held_bytes + all_operations * OPERATION_BYTES));
        }
        match machine.take(1).ok_or(DAMAGED)?[0] {
            b'.' => {
                return Ok(Pickle {
                    root: machine.stack.pop().ok_or(DAMAGED)?,
                    objects: machine.objects,
                });
            }
            code => machine
                .step(code)
                .ok_or_else(|| format!("{DAMAGED}, or uses the unsupported operation {code:#04x}"))?,
        }
    }
    Err(format!("its pickle has over {} objects", limits::OBJECTS))
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(
            self.take(bytes)?
                .iter()
                .rev()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }

    /// Bytes that follow their length, which takes `size` bytes itself.
    fn counted(&mut self, size: usize) -> Option<&'a [u8]> {
        let length = self.number(size)?;
        self.take(length.try_into().ok()?)
    }

    fn line(&mut self) -> Option<&'a str> {
        let line = self.take(self.rest.iter().position(|&byte| byte == b'\n')? + 1)?;
        Some(str::from_utf8(line).ok()?.trim_end())
    }

    fn last(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn marked(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.last(self.stack.len().checked_sub(mark)?)
    }

    fn add(&mut self, items: Vec<Id>, are_pairs: bool) -> Option<()> {
        match &mut self.objects[*self.stack.last()?] {
            Object::List(held) | Object::Dict(held) => held.extend(items),
            // Any class of dict, such as a model's output, gets its items after it is made.
            made @ Object::Call(..) if are_pairs => *made = Object::Dict(items),
            _ => {}
        }
        Some(())
    }

    fn remember(&mut self, key: u64) -> Option<()> {
        self.memo.insert(key, *self.stack.last()?);
        Some(())
    }

    fn recall(&mut self, key: u64) -> Option<()> {
        self.stack.push(*self.memo.get(&key)?);
        Some(())
    }

    /// One operation of protocols 2 to 5, as Python's `pickletools` lists them.
    fn step(&mut self, code: u8) -> Option<()> {
        let object = match code {
            0x80 => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'b' => {
                let given = self.stack.pop()?;
                if let Object::Call(_, _, state) = &mut self.objects[*self.stack.last()?] {
                    *state = Some(given);
                }
                return Some(());
            }
            0x98 => return Some(()),
            b'q' | b'r' => {
                return self
                    .number(if code == b'q' { 1 } else { 4 })
                    .and_then(|key| self.remember(key));
            }
            0x94 => return self.remember(self.memo.len() as u64),
            b'h' | b'j' => {
                return self
                    .number(if code == b'h' { 1 } else { 4 })
                    .and_then(|key| self.recall(key));
            }
            b'a' | b's' => {
                return self
                    .last(if code == b'a' { 1 } else { 2 })
                    .and_then(|items| self.add(items, code == b's'));
            }
            b'e' | b'u' | 0x90 => return self.marked().and_then(|items| self.add(items, code == b'u')),
            b'K' => Object::Int(self.number(1)? as i64),
            b'M' => Object::Int(self.number(2)? as i64),
            b'J' => Object::Int((self.number(4)? as i32).into()),
            0x8a => match self.counted(1)? {
                bytes @ [.., top] if bytes.len() <= 8 => Object::Int(
                    bytes
                        .iter()
                        .rev()
                        .fold(i64::from(*top as i8 >> 7), |number, &byte| {
                            number << 8 | i64::from(byte)
                        }),
                ),
                [] => Object::Int(0),
                _ => Object::Other,
            },
            b'X' => str::from_utf8(self.counted(4)?).map_or(Object::Other, Object::Text),
            0x8c => str::from_utf8(self.counted(1)?).map_or(Object::Other, Object::Text),
            0x8d => str::from_utf8(self.counted(8)?).map_or(Object::Other, Object::Text),
            b'T' | b'B' => Object::Bytes(self.counted(4)?),
            b'U' | b'C' => Object::Bytes(self.counted(1)?),
            0x8e | 0x96 => Object::Bytes(self.counted(8)?),
            0x8b => self.counted(4).map(|_| Object::Other)?,
            0x88 | 0x89 => Object::Bool(code == 0x88),
            b'G' => self.take(8).map(|_| Object::Other)?,
            b'N' | 0x8f => Object::Other,
            0x91 => self.marked().map(|_| Object::Other)?,
            b'}' => Object::Dict(Vec::new()),
            b']' => Object::List(Vec::new()),
            b')' => Object::Tuple(Vec::new()),
            b't' => Object::Tuple(self.marked()?),
            0x85..=0x87 => Object::Tuple(self.last(usize::from(code - 0x84))?),
            b'c' => self.line().and_then(|_| self.line()).map(Object::Global)?,
            0x93 => match self.last(2).map(|both| &self.objects[both[1]])? {
                Object::Text(name) => Object::Global(name),
                _ => return None,
            },
            b'R' | 0x81 => match self.last(2)?[..] {
                [function, _]
                    if matches!(
                        self.objects[function],
                        Object::Global("OrderedDict" | "defaultdict")
                    ) =>
                {
                    Object::Dict(Vec::new())
                }
                [function, arguments] => Object::Call(function, arguments, None),
                _ => return None,
            },
            0x92 => self.last(3).map(|parts| Object::Call(parts[0], parts[1], None))?,
            b'Q' => Object::Persistent(self.stack.pop()?),
            _ => return None,
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Some(())
    }
}
