//! Writes Parquet files for tests.

use std::sync::Arc;

use ndarray::{ArrayView2, Axis};
use parquet::data_type::FloatType;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

pub fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_dictionary_enabled(false)
}

/// A column for each feature, in row groups of `group_rows`.
pub fn parquet(values: ArrayView2<f32>, group_rows: usize, properties: WriterProperties) -> Vec<u8> {
    let fields = String::from_iter((0..values.ncols()).map(|column| format!("required float u{column};")));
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
