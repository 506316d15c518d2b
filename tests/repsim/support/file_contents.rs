//! Builds the contents of input files, in each format that the tests write.

use std::io::{Cursor, Write};
use std::sync::Arc;

use ndarray::{Array2, ArrayView, ArrayView2, Axis, Dimension};
use parquet::data_type::FloatType;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use repsim::Element;
use serde_json::{Map, Value, json};
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

/// A text with one label on each line.
pub fn lines(labels: impl IntoIterator<Item: ToString>) -> String {
    labels.into_iter().map(|label| label.to_string() + "\n").collect()
}

/// A CSV table of some rows of a layer. Its header is `id,u0,u1,...`, and `id_of` gives each row's id.
pub fn csv_table(
    layer: &Array2<f64>,
    rows: impl IntoIterator<Item = usize>,
    id_of: impl Fn(usize) -> String,
) -> String {
    let mut table = String::from("id");
    for column in 0..layer.ncols() {
        table += &format!(",u{column}");
    }
    table += "\n";

    for row in rows {
        table += &id_of(row);
        for value in layer.row(row) {
            table += &format!(",{value}");
        }
        table += "\n";
    }
    table
}

/// A `.npy` file of floats.
pub fn npy<A: Element, D: Dimension>(array: ArrayView<A, D>) -> Vec<u8> {
    let values: Vec<A> = array.iter().copied().collect();
    let header = repsim_io::npy::header(size_of::<A>(), array.shape());
    [&header, bytemuck::cast_slice(&values)].concat()
}

/// A `.npy` file with one axis, whose `count` values have the NumPy type `descr`, such as `<i8`.
pub fn npy_vector(descr: &str, count: usize, values: &[u8]) -> Vec<u8> {
    // The magic string, version 1.0, and the header's length of 118 bytes.
    let preamble = b"\x93NUMPY\x01\x00\x76\x00";
    let description = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({count},), }}");
    let header = format!("{description:117}\n");
    [preamble, header.as_bytes(), values].concat()
}

/// An `.npz` archive. Each member is a name and the contents of a `.npy` file.
pub fn npz(method: CompressionMethod, members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        let options = SimpleFileOptions::default().compression_method(method);
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A safetensors file. Each tensor is its name, dtype, shape and bytes.
pub fn safetensors(tensors: &[(&str, &str, &[usize], &[u8])]) -> Vec<u8> {
    let mut file = SafetensorsFile::default();
    for (name, dtype, shape, bytes) in tensors {
        file.add_tensor(name, dtype, shape, bytes);
    }
    file.into_bytes()
}

/// A safetensors file of named f64 arrays, with named lists, such as ids, as JSON in its metadata.
pub fn safetensors_model<D: Dimension>(
    arrays: &[(&str, ArrayView<f64, D>)],
    lists: &[(&str, Vec<String>)],
) -> Vec<u8> {
    let mut file = SafetensorsFile::default();
    for (name, array) in arrays {
        let values: Vec<f64> = array.iter().copied().collect();
        file.add_tensor(name, "F64", array.shape(), bytemuck::cast_slice(&values));
    }

    let mut metadata = Map::new();
    for (name, list) in lists {
        metadata.insert(name.to_string(), json!(list).to_string().into());
    }
    file.header.insert("__metadata__".into(), metadata.into());
    file.into_bytes()
}

/// A safetensors file that is being put together.
#[derive(Default)]
struct SafetensorsFile {
    header: Map<String, Value>,
    data: Vec<u8>,
}

impl SafetensorsFile {
    fn add_tensor(&mut self, name: &str, dtype: &str, shape: &[usize], bytes: &[u8]) {
        let offsets = [self.data.len(), self.data.len() + bytes.len()];
        let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": offsets});
        self.header.insert(name.to_owned(), entry);
        self.data.extend_from_slice(bytes);
    }

    fn into_bytes(self) -> Vec<u8> {
        let header = serde_json::to_vec(&self.header).unwrap();
        let header_length = (header.len() as u64).to_le_bytes();
        [&header_length[..], &header, &self.data].concat()
    }
}

/// Settings under which Parquet stores plain values, with no dictionary.
pub fn parquet_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_dictionary_enabled(false)
}

/// A Parquet file with a column for each feature, in row groups of `group_rows`.
pub fn parquet(values: ArrayView2<f32>, group_rows: usize, properties: WriterProperties) -> Vec<u8> {
    let fields: String = (0..values.ncols())
        .map(|column| format!("required float u{column};"))
        .collect();
    let schema = parse_message_type(&format!("message table {{ {fields} }}")).unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties)).unwrap();

    for rows in values.axis_chunks_iter(Axis(0), group_rows) {
        let mut group = writer.next_row_group().unwrap();
        for column in rows.columns() {
            let mut chunk = group.next_column().unwrap().unwrap();
            chunk
                .typed::<FloatType>()
                .write_batch(&column.to_vec(), None, None)
                .unwrap();
            chunk.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}
