//! The safetensors format: the header's length, a JSON header, then the values. An index spreads a model over files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use repsim_core::Dtype;
use safetensors::Dtype::{BF16, BOOL, F8_E4M3, F8_E5M2, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use safetensors::tensor::Metadata;
use serde::Deserialize;
use serde_json::Value;

use crate::array::{Number, Storage, Tensor, row_major};
use crate::infer::words::{IdNameConfidence, name_confidence};
use crate::limits::{self, check_size};
use crate::manifest::Extraction;
use crate::node::{Fault, Node};

/// The tensors of one file or several, with the lists in their metadata.
#[derive(Default)]
struct Model {
    tensors: BTreeMap<String, Node<'static>>,
    order: Vec<String>,
    ids: Option<Vec<String>>,
}

/// How each layer was extracted, by its name. Other tools use the same keys in their own ways, and so get no record.
fn extractions(metadata: &HashMap<String, String>) -> Option<HashMap<String, Extraction>> {
    metadata.get("made_by").filter(|maker| *maker == "repsim")?;
    let model = metadata.get("model")?;
    let revision = metadata.get("revision")?;
    let dtype = metadata.get("dtype")?;
    let poolings: HashMap<String, String> = serde_json::from_str(metadata.get("pooling")?).ok()?;
    let record =
        |(layer, pooling): (String, String)| (layer, Extraction::new(model, revision, &pooling, dtype));
    Some(poolings.into_iter().map(record).collect())
}

impl Model {
    fn add(&mut self, path: &Path) -> Result<(), Fault> {
        let mut file = File::open(path)?;
        let mut length = [0; 8];
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        let size = file.metadata()?.len();
        limits::check("bytes of header", length, limits::HEADER_BYTES)?;
        check_size(size, Some(8 + length))?;
        let header: Metadata = serde_json::from_reader(BufReader::new(file.take(length)))
            .map_err(|cause| format!("its header is damaged: {cause}"))?;
        check_size(size, (8 + length).checked_add(header.data_len() as u64))?;

        // Other tools may use these keys for something other than a list.
        let list = |key: &str| {
            let items: Vec<Value> = serde_json::from_str(header.metadata().as_ref()?.get(key)?).ok()?;
            Some(Vec::from_iter(items.iter().map(|item| {
                item.as_str().map_or_else(|| item.to_string(), Into::into)
            })))
        };
        self.order.extend(list("order").unwrap_or_default());
        let keys = header
            .metadata()
            .iter()
            .flat_map(HashMap::keys)
            .filter(|key| name_confidence(key) >= IdNameConfidence::Likely);
        let ids = keys
            .filter_map(|key| Some(((name_confidence(key), key), list(key)?)))
            .max()
            .map(|(_, ids)| ids);
        if ids.is_none()
            && header
                .metadata()
                .as_ref()
                .is_some_and(|all| all.contains_key("ids"))
        {
            self.tensors.insert(
                "__metadata__.ids".into(),
                Node::unread("it is no JSON list; write it with json.dumps"),
            );
        }
        match (ids, &self.ids) {
            (Some(own), Some(known)) if own != *known => {
                return Err("its ids are not those of the other shards".into());
            }
            (own, _) => self.ids = own.or(self.ids.take()),
        }
        let storage = Storage::file(path);
        let mut extractions = header
            .metadata()
            .as_ref()
            .and_then(extractions)
            .unwrap_or_default();
        for (name, info) in header.tensors() {
            let number = match info.dtype {
                F16 => Ok(Number::Float(Dtype::F16)),
                BF16 => Ok(Number::Float(Dtype::Bf16)),
                F32 => Ok(Number::Float(Dtype::F32)),
                F64 => Ok(Number::Float(Dtype::F64)),
                F8_E4M3 => Ok(Number::Float8 {
                    exponent_bits: 4,
                    unsigned_zero: false,
                }),
                F8_E5M2 => Ok(Number::Float8 {
                    exponent_bits: 5,
                    unsigned_zero: false,
                }),
                I8 | I16 | I32 | I64 => Ok(Number::Signed(info.dtype.bitsize() / 8)),
                BOOL | U8 | U16 | U32 | U64 => Ok(Number::Unsigned(info.dtype.bitsize() / 8)),
                other => Err(format!(
                    "its values are {other:?}; save them as f16, bf16, f32 or f64"
                )),
            };
            let bytes = 8 + length + info.data_offsets.0 as u64..size;
            let tensor = number.and_then(|number| {
                Tensor::strided(
                    storage.clone(),
                    bytes,
                    number.into(),
                    info.shape.clone(),
                    row_major(&info.shape),
                )
            });
            let mut node = tensor.map_or_else(Node::unread, Node::from);
            if let Some(extraction) = extractions.remove(&name) {
                node = node.with_extraction(extraction);
            }
            if self.tensors.insert(name.clone(), node).is_some() {
                return Err(format!("'{name}' is in another shard too").into());
            }
        }
        Ok(())
    }

    /// What `order` leaves out comes first, so that the last layer is the one that it says.
    fn into_node(self) -> Node<'static> {
        let places: HashMap<&String, usize> = self.order.iter().zip(0..).collect();
        let mut entries = Vec::from_iter(self.tensors);
        entries.sort_by_key(|(name, _)| places.get(name));
        Node::Dict(
            self.ids
                .map(|ids| ("ids".into(), Node::Labels(ids)))
                .into_iter()
                .chain(entries)
                .collect(),
        )
    }
}

pub fn open(path: &Path) -> Result<Node<'static>, Fault> {
    let mut model = Model::default();
    model.add(path).map(|()| model.into_node())
}

/// The file of each tensor.
fn read_index(path: &Path) -> Result<BTreeMap<String, PathBuf>, Fault> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, PathBuf>,
    }
    limits::check("bytes", path.metadata()?.len(), limits::HEADER_BYTES)?;
    let index: Index = serde_json::from_str(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0)
        .map_err(|cause| format!("it is no index of safetensors files: {cause}"))?;
    let beside = |(name, file): (String, PathBuf)| match file.file_name() == Some(file.as_os_str()) {
        true => Ok((name, path.with_file_name(file))),
        false => Err(format!("it puts '{name}' in {}, which is not beside it", file.display()).into()),
    };
    index.weight_map.into_iter().map(beside).collect()
}

pub fn shards(index: &Path) -> Result<Vec<PathBuf>, Fault> {
    Ok(BTreeSet::from_iter(read_index(index)?.into_values())
        .into_iter()
        .collect())
}

pub fn open_index(path: &Path) -> Result<Node<'static>, Fault> {
    let mut model = Model::default();
    for shard in shards(path)? {
        model
            .add(&shard)
            .map_err(|cause| format!("its shard {}: {cause}", shard.display()))?;
    }
    for (name, shard) in read_index(path)? {
        match model.tensors.get_mut(&name) {
            Some(Node::Numbers(numbers)) => numbers.elsewhere = Some(shard),
            Some(_) => {}
            None => return Err(format!("its shard {} lacks '{name}'", shard.display()).into()),
        }
    }
    Ok(model.into_node())
}
