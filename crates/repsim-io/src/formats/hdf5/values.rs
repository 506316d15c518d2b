//! What a dataset holds, and where.

use std::path::PathBuf;
use std::sync::Arc;

use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::external_files::ExternalFilesMessage;
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{CompoundField, Dataset, Datatype, StringSize, VarLenKind, dtype_element_size};

use super::file::File;
use super::layout::ChunkLayout;
use super::{chunks, datatype};
use crate::array::Storage;
use crate::budget::label_bytes;
use crate::formats::long_ids;
use crate::formats::netcdf::{self, Attributes, Block};
use crate::formats::records::Field;
use crate::limits;
use crate::node::{Fault, Node};

const TEXT: &str = "it holds text";
const NOT_REAL: &str = "its values are not real numbers";
/// Records with more floats than this may be activations. Those with fewer are times or places.
const MOST_DESCRIPTORS: usize = 3;

pub enum Values {
    Numbers(Block),
    Other(Node<'static>),
}

/// Where a dataset's bytes start.
struct Place {
    storage: Storage,
    start: u64,
    elsewhere: Option<PathBuf>,
}

/// A dataset's place, or why a sound file has none for it.
type Located = Result<Place, String>;

fn shape(dataset: &Dataset) -> Vec<usize> {
    dataset.shape().iter().map(|&len| len as usize).collect()
}

fn byte_len(dataset: &Dataset) -> Result<u64, Fault> {
    Ok(dataset
        .shape()
        .iter()
        .fold(dataset.raw_element_size()? as u64, |bytes, &len| {
            bytes.saturating_mul(len)
        }))
}

/// Whether it may be read whole.
pub fn is_small(file: &File, dataset: &Dataset) -> Result<bool, Fault> {
    Ok(byte_len(dataset)? <= limits::LABEL_BYTES.min(limits::most_unpacked(file.size)))
}

/// The bytes of a list of texts or references.
pub fn whole(file: &File, dataset: &Arc<Dataset>) -> Result<Vec<u8>, Fault> {
    let count = dataset.shape().first().copied().unwrap_or(1);
    file.budget
        .check_opening("its texts", label_bytes(count, byte_len(dataset)?))?;
    ChunkLayout::of(file, dataset)?
        .iter()
        .try_for_each(ChunkLayout::verify_index)?;
    Ok(dataset.read_raw_bytes()?)
}

pub fn read(file: &File, dataset: &Arc<Dataset>) -> Result<Values, Fault> {
    let (element, inner_axes) = datatype::without_axes(dataset.dtype());
    let shape = [shape(dataset), inner_axes].concat();
    let Some(stored) = datatype::exact(element, &dataset.raw_datatype()?) else {
        return not_numbers(file, dataset, shape.len()).map(Values::Other);
    };
    Ok(match locate(file, dataset)? {
        Ok(Place {
            storage,
            start,
            elsewhere,
        }) => {
            let bytes = start..start + byte_len(dataset)?;
            Values::Numbers(Block {
                storage,
                bytes,
                stored,
                shape,
                elsewhere,
            })
        }
        // NetCDF often has a scalar just for its attributes.
        Err(_) if shape.is_empty() => Values::Other(Node::Nothing),
        Err(_) if shape.contains(&0) => Values::Other(Node::other("it is empty")),
        Err(cause) => Values::Other(Node::unread(cause)),
    })
}

fn not_numbers(file: &File, dataset: &Arc<Dataset>, axes: usize) -> Result<Node<'static>, Fault> {
    let is_float = |field: &&CompoundField| matches!(field.datatype, Datatype::FloatingPoint { .. });
    let is_array = |field: &CompoundField| matches!(field.datatype, Datatype::Array { .. });
    Ok(match dataset.dtype() {
        datatype if is_text(datatype) => texts(file, dataset)?,
        Datatype::VarLen { base, .. } if matches!(**base, Datatype::FloatingPoint { .. }) => {
            Node::unread("its rows have a type of varying length; save one array of samples × features")
        }
        Datatype::Compound { fields, .. } if fields.iter().any(is_array) => members(file, dataset, fields)?,
        Datatype::Compound { fields, .. }
            if axes == 1 && fields.iter().filter(is_float).count() > MOST_DESCRIPTORS =>
        {
            Node::unread("its rows are records of named numbers; save one array of samples × features")
        }
        _ if axes > 1 => Node::unread(NOT_REAL),
        _ => Node::other(NOT_REAL),
    })
}

fn is_text(datatype: &Datatype) -> bool {
    matches!(
        datatype,
        Datatype::String { .. }
            | Datatype::VarLen {
                kind: VarLenKind::String,
                ..
            }
    )
}

fn texts(file: &File, dataset: &Arc<Dataset>) -> Result<Node<'static>, Fault> {
    match (dataset.shape(), dataset.dtype()) {
        ([], _) => Ok(Node::Nothing),
        _ if !is_small(file, dataset)? => Ok(long_ids::node()),
        ([_] | [_, 1], datatype) => labels(file, dataset, datatype, &whole(file, dataset)?),
        // NetCDF keeps byte strings as rows of characters.
        (
            &[_, width],
            Datatype::String {
                size: StringSize::Fixed(1),
                ..
            },
        ) => Ok(Node::Labels(netcdf::texts(
            &whole(file, dataset)?,
            width as usize,
        ))),
        _ => Ok(Node::other(TEXT)),
    }
}

/// `bytes` are texts of a fixed width, or else references to texts in the file's heap.
fn labels(file: &File, dataset: &Dataset, datatype: &Datatype, bytes: &[u8]) -> Result<Node<'static>, Fault> {
    if let Datatype::String {
        size: StringSize::Fixed(width),
        ..
    } = datatype
    {
        return Ok(Node::Labels(netcdf::texts(bytes, *width as usize)));
    }
    let count = dataset.num_elements()?;
    let mut labels = Vec::new();
    let mut total_bytes = 0;
    for reference in bytes.chunks(dataset.vlen_reference_size()) {
        let text = dataset.resolve_vlen_reference_bytes(reference, 1)?;
        total_bytes += text.len() as u64;
        if total_bytes > limits::LABEL_BYTES {
            return Ok(long_ids::node());
        }
        if label_bytes(count, total_bytes) <= file.budget.for_opening() {
            labels.push(String::from_utf8_lossy(&text).into_owned());
        }
    }
    file.budget
        .check_opening("its texts", label_bytes(count, total_bytes))?;
    Ok(Node::Labels(labels))
}

/// The fields of a compound type, such as an id and a vector, each as an array of its own.
fn members(file: &File, dataset: &Arc<Dataset>, fields: &[CompoundField]) -> Result<Node<'static>, Fault> {
    let place = match locate(file, dataset)? {
        Ok(place) => place,
        Err(cause) => return Ok(Node::unread(cause)),
    };
    let entry = |field: &CompoundField| Ok((field.name.clone(), member(file, dataset, &place, field)?));
    Ok(Node::Dict(
        fields.iter().map(entry).collect::<Result<_, Fault>>()?,
    ))
}

fn member(
    file: &File,
    dataset: &Dataset,
    place: &Place,
    member: &CompoundField,
) -> Result<Node<'static>, Fault> {
    let field = Field {
        start: place.start + u64::from(member.byte_offset),
        bytes: dtype_element_size(&member.datatype)? as u64,
        stride: dataset.raw_element_size()? as u64,
        count: dataset.num_elements()?,
    };
    if u64::from(member.byte_offset).saturating_add(field.bytes) > field.stride {
        return Err("its type is damaged".into());
    }
    let storage = field.gathered(place.storage.clone());
    let len = field.count * field.bytes;
    let (element, inner_axes) = datatype::without_axes(&member.datatype);
    let shape = [shape(dataset), inner_axes].concat();
    if let Some(stored) = datatype::exact(element, &dataset.raw_datatype()?) {
        let block = Block {
            storage,
            bytes: 0..len,
            stored,
            shape,
            elsewhere: place.elsewhere.clone(),
        };
        block.decoded(&Attributes::default(), false)
    } else if !is_text(element) {
        Ok(Node::unread(NOT_REAL))
    } else if shape.len() == 1 && len <= limits::LABEL_BYTES {
        let mut bytes = vec![0; len as usize];
        storage.read_at(0, &mut bytes)?;
        labels(file, dataset, element, &bytes)
    } else if shape.len() == 1 {
        Ok(long_ids::node())
    } else {
        Ok(Node::other(TEXT))
    }
}

fn locate(file: &File, dataset: &Arc<Dataset>) -> Result<Located, Fault> {
    let len = byte_len(dataset)?;
    let superblock = file.library.superblock();
    let mut layout = None;
    for message in &file.library.get_or_parse_header(dataset.address())?.messages {
        match message {
            HdfMessage::ExternalFiles(external) => return in_raw_file(file, external, len),
            HdfMessage::DataLayout(message) => layout = Some(message.layout.clone()),
            _ => {}
        }
    }
    let Some(DataLayout::Contiguous { address, size }) = layout else {
        return Ok(Ok(Place {
            storage: chunks::unpacked(file, dataset, len)?,
            start: 0,
            elsewhere: None,
        }));
    };
    if Cursor::is_undefined_offset(address, superblock.offset_size) {
        return Ok(Err("it was never written".into()));
    }
    let start = address.saturating_add(superblock.base_address);
    limits::check_size(file.size, start.checked_add(len).filter(|_| len == size))?;
    Ok(Ok(Place {
        storage: file.storage.clone(),
        start,
        elsewhere: None,
    }))
}

/// External storage: the `len` bytes lie in files that have no header.
fn in_raw_file(file: &File, external: &ExternalFilesMessage, len: u64) -> Result<Located, Fault> {
    let storage = file.library.storage();
    let superblock = file.library.superblock();
    let heap = LocalHeap::parse_at_storage(
        storage,
        external.heap_address,
        superblock.offset_size,
        superblock.length_size,
    )?;
    let first = external
        .slots
        .first()
        .ok_or("its list of external files is empty")?;
    let name = heap.get_string_storage(first.name_offset, storage)?;
    let stored_in = format!("its values are stored in the external file {name}");
    if first.size < len {
        return Ok(Err(format!(
            "{stored_in} and further pieces; copy them into one dataset, as h5repack does"
        )));
    }
    let Some(path) = file.neighbour(&name) else {
        return Ok(Err(format!(
            "{stored_in}, which is missing; put it beside this one"
        )));
    };
    limits::check_size(path.metadata()?.len(), first.offset.checked_add(len))
        .map_err(|cause| format!("{stored_in}: {cause}"))?;
    Ok(Ok(Place {
        storage: Storage::file(&path),
        start: first.offset,
        elsewhere: Some(path),
    }))
}
