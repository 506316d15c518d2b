//! The safetensors format: the header's length, a JSON header, then the values.
//!
//! A large model is spread over several files, its *shards*. A JSON *index* then says which shard holds each tensor.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use repsim_core::Dtype;
use safetensors::Dtype::{BF16, BOOL, F8_E4M3, F8_E5M2, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use serde_json::Value;

use crate::array::{Number, Storage, Tensor, row_major};
use crate::infer::name_hints::{IdNameConfidence, name_confidence};
use crate::limits;
use crate::manifest::Extraction;
use crate::node::{Fault, Node};

/// The header's length is a u64.
const LENGTH_BYTES: u64 = 8;

/// A header's `__metadata__`, which the writer may fill with any texts.
type UserMetadata = HashMap<String, String>;

/// Opens a single file.
pub fn open(path: &Path) -> Result<Node<'static>, Fault> {
    let mut model = Model::default();
    model.add_file(path)?;
    Ok(model.into_node())
}

/// Opens all the shards that an index lists, as one model.
pub fn open_index(path: &Path) -> Result<Node<'static>, Fault> {
    let mut model = Model::default();
    for shard in shards(path)? {
        model
            .add_file(&shard)
            .map_err(|cause| format!("its shard {}: {cause}", shard.display()))?;
    }

    // Check that each tensor in the index was found, and record which shard holds it.
    for (name, shard) in read_index(path)? {
        match model.tensors.get_mut(&name) {
            Some(Node::Numbers(numbers)) => numbers.elsewhere = Some(shard),
            Some(_) => {}
            None => return Err(format!("its shard {} lacks '{name}'", shard.display()).into()),
        }
    }
    Ok(model.into_node())
}

/// The files that an index lists, sorted, and each once.
pub fn shards(index: &Path) -> Result<Vec<PathBuf>, Fault> {
    let distinct: BTreeSet<PathBuf> = read_index(index)?.into_values().collect();
    Ok(distinct.into_iter().collect())
}

/// The path of the shard that holds each tensor.
fn read_index(path: &Path) -> Result<BTreeMap<String, PathBuf>, Fault> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, PathBuf>,
    }

    limits::check("bytes", path.metadata()?.len(), limits::SAFETENSORS_HEADER_BYTES)?;
    let bytes = std::fs::read(path)?;
    let (json, ..) = encoding_rs::UTF_8.decode(&bytes);
    let index: Index = serde_json::from_str(&json)
        .map_err(|cause| format!("it is no index of safetensors files: {cause}"))?;

    let mut shard_paths = BTreeMap::new();
    for (name, shard) in index.weight_map {
        let is_bare_file_name = shard.file_name() == Some(shard.as_os_str());
        if !is_bare_file_name {
            return Err(format!("it puts '{name}' in {}, which is not beside it", shard.display()).into());
        }
        shard_paths.insert(name, path.with_file_name(shard));
    }
    Ok(shard_paths)
}

/// The tensors of one file or several, with the lists in their metadata.
#[derive(Default)]
struct Model {
    tensors: BTreeMap<String, Node<'static>>,
    /// The tensors' names from the first layer to the last, as far as the metadata give them.
    order: Vec<String>,
    ids: Option<Vec<String>>,
}

impl Model {
    fn add_file(&mut self, path: &Path) -> Result<(), Fault> {
        let file = SafetensorsFile::open(path)?;

        let mut extractions = HashMap::new();
        if let Some(metadata) = file.header.metadata() {
            self.order
                .extend(json_list(metadata, "order").unwrap_or_default());
            self.add_ids(metadata)?;
            extractions = extractions_by_layer(metadata).unwrap_or_default();
        }

        for (name, info) in file.header.tensors() {
            let mut node = match file.tensor(info) {
                Ok(tensor) => Node::from(tensor),
                Err(cause) => Node::unreadable(cause),
            };
            if let Some(extraction) = extractions.remove(&name) {
                node = node.with_extraction(extraction);
            }
            if self.tensors.insert(name.clone(), node).is_some() {
                return Err(format!("'{name}' is in another shard too").into());
            }
        }
        Ok(())
    }

    /// Takes the ids from one file's metadata. All the shards that have ids must agree.
    fn add_ids(&mut self, metadata: &UserMetadata) -> Result<(), Fault> {
        let Some(ids) = find_ids(metadata) else {
            // Ids that cannot be parsed become a skipped entry, so that the user is warned of them.
            if metadata.contains_key("ids") {
                let node = Node::unreadable("it is no JSON list; write it with json.dumps");
                self.tensors.insert("__metadata__.ids".into(), node);
            }
            return Ok(());
        };
        if self.ids.as_ref().is_some_and(|earlier_ids| *earlier_ids != ids) {
            return Err("its ids are not those of the other shards".into());
        }
        self.ids = Some(ids);
        Ok(())
    }

    /// The ids, and then the tensors. The tensors that `order` leaves out come first, so that the last name in `order`
    /// stays the last layer.
    fn into_node(self) -> Node<'static> {
        let positions: HashMap<&String, usize> = self.order.iter().zip(0..).collect();
        let mut entries = Vec::from_iter(self.tensors);
        // A name without a position has the key `None`, which sorts first.
        entries.sort_by_key(|(name, _)| positions.get(name));
        if let Some(ids) = self.ids {
            entries.insert(0, ("ids".into(), Node::Labels(ids)));
        }
        Node::Dict(entries)
    }
}

/// A file whose header has been read, and found to fit its size.
struct SafetensorsFile {
    header: Metadata,
    storage: Storage,
    values_start: u64,
    size: u64,
}

impl SafetensorsFile {
    fn open(path: &Path) -> Result<Self, Fault> {
        let mut file = File::open(path)?;
        let mut length_prefix = [0; LENGTH_BYTES as usize];
        file.read_exact(&mut length_prefix)?;
        let header_bytes = u64::from_le_bytes(length_prefix);
        let size = file.metadata()?.len();
        limits::check("bytes of header", header_bytes, limits::SAFETENSORS_HEADER_BYTES)?;
        let values_start = LENGTH_BYTES + header_bytes;
        limits::check_not_truncated(size, Some(values_start))?;

        let header: Metadata = serde_json::from_reader(BufReader::new(file.take(header_bytes)))
            .map_err(|cause| format!("its header is damaged: {cause}"))?;
        limits::check_not_truncated(size, values_start.checked_add(header.data_len() as u64))?;
        Ok(Self {
            header,
            storage: Storage::file(path),
            values_start,
            size,
        })
    }

    /// One of the header's tensors, or why it cannot be read.
    fn tensor(&self, info: &TensorInfo) -> Result<Tensor, String> {
        let number = number_type(info.dtype)?;
        let (offset, _) = info.data_offsets;
        let bytes = self.values_start + offset as u64..self.size;
        let strides = row_major(&info.shape);
        Tensor::strided(
            self.storage.clone(),
            bytes,
            number.into(),
            info.shape.clone(),
            strides,
        )
    }
}

fn number_type(dtype: safetensors::Dtype) -> Result<Number, String> {
    let float8 = |exponent_bits| Number::Float8 {
        exponent_bits,
        unsigned_zero: false,
    };
    Ok(match dtype {
        F16 => Number::Float(Dtype::F16),
        BF16 => Number::Float(Dtype::Bf16),
        F32 => Number::Float(Dtype::F32),
        F64 => Number::Float(Dtype::F64),
        F8_E4M3 => float8(4),
        F8_E5M2 => float8(5),
        I8 | I16 | I32 | I64 => Number::Signed(dtype.bitsize() / 8),
        BOOL | U8 | U16 | U32 | U64 => Number::Unsigned(dtype.bitsize() / 8),
        _ => {
            return Err(format!(
                "its values are {dtype:?}; save them as f16, bf16, f32 or f64"
            ));
        }
    })
}

/// The items under `key` as texts. `None` if it holds no JSON list, since other tools may use the key in another way.
fn json_list(metadata: &UserMetadata, key: &str) -> Option<Vec<String>> {
    let items: Vec<Value> = serde_json::from_str(metadata.get(key)?).ok()?;
    let texts = items.into_iter().map(|item| match item {
        Value::String(text) => text,
        other => other.to_string(),
    });
    Some(texts.collect())
}

/// The list whose key is most surely a name for ids. Of equally sure keys, the last in alphabetical order wins.
fn find_ids(metadata: &UserMetadata) -> Option<Vec<String>> {
    let mut keys: Vec<&String> = metadata
        .keys()
        .filter(|key| name_confidence(key) >= IdNameConfidence::Likely)
        .collect();
    keys.sort_by_key(|&key| (name_confidence(key), key));
    keys.into_iter().rev().find_map(|key| json_list(metadata, key))
}

/// How each layer was extracted. `None` unless repsim wrote the file, since other tools use the same keys in other ways.
fn extractions_by_layer(metadata: &UserMetadata) -> Option<HashMap<String, Extraction>> {
    if metadata.get("made_by")? != "repsim" {
        return None;
    }
    let model = metadata.get("model")?;
    let revision = metadata.get("revision")?;
    let dtype = metadata.get("dtype")?;
    let poolings: HashMap<String, String> = serde_json::from_str(metadata.get("pooling")?).ok()?;

    let extractions = poolings
        .into_iter()
        .map(|(layer, pooling)| (layer, Extraction::new(model, revision, &pooling, dtype)));
    Some(extractions.collect())
}
