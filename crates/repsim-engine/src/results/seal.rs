//! The checksum that `run.json` keeps of itself. It covers the values, so that a file may be indented or ordered anew.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::Xxh3;

const KEY: &str = "checksum";

/// Numbers go by their bits, since their shortest text is up to a library.
fn add_value(hash: &mut Xxh3, value: &Value) {
    match value {
        Value::Null => hash.update(b"n"),
        Value::Bool(flag) => hash.update(&[b'b', u8::from(*flag)]),
        Value::Number(number) => {
            add_counted(hash, b'f', (number.as_f64().unwrap_or_default() + 0.0).to_bits())
        }
        Value::String(text) => add_text(hash, text),
        Value::Array(items) => {
            add_counted(hash, b'a', items.len() as u64);
            items.iter().for_each(|item| add_value(hash, item));
        }
        Value::Object(fields) => add_fields(hash, fields),
    }
}

fn add_counted(hash: &mut Xxh3, kind: u8, count: u64) {
    hash.update(&[kind]);
    hash.update(&count.to_le_bytes());
}

fn add_text(hash: &mut Xxh3, text: &str) {
    add_counted(hash, b's', text.len() as u64);
    hash.update(text.as_bytes());
}

fn add_fields(hash: &mut Xxh3, fields: &Map<String, Value>) {
    let mut sorted = Vec::from_iter(fields);
    sorted.sort_by_key(|&(key, _)| key);
    add_counted(hash, b'o', sorted.len() as u64);
    for (key, value) in sorted {
        add_text(hash, key);
        add_value(hash, value);
    }
}

fn checksum(fields: &Map<String, Value>) -> Value {
    let mut hash = Xxh3::new();
    add_fields(&mut hash, fields);
    format!("{:016x}", hash.digest()).into()
}

/// Writes a record as JSON, with its checksum as the last key.
pub fn write(out: &mut dyn Write, record: &impl Serialize) -> io::Result<()> {
    let mut fields: Map<String, Value> = serde_json::from_slice(&serde_json::to_vec(record)?)?;
    fields.insert(KEY.into(), checksum(&fields));
    Ok(serde_json::to_writer_pretty(out, &fields)?)
}

/// Whether some JSON has a checksum that does not hold. Folders of format 1 have none.
pub fn is_broken(json: &[u8]) -> bool {
    let mut fields: Map<String, Value> = serde_json::from_slice(json).unwrap_or_default();
    fields.remove(KEY).is_some_and(|stored| stored != checksum(&fields))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_changed_value_breaks_it() {
        let mut text = Vec::new();
        write(&mut text, &json!({"lower": [0.25, null], "names": {"a": "b", "c": true}, "one": 1.0}))
            .unwrap();
        let text = String::from_utf8(text).unwrap();
        // Result folders hold such checksums, so this one must never change.
        assert!(text.contains("\"checksum\": \"PINNED\""), "{text}");
        assert!(!is_broken(text.replace('\n', "").replace("1.0", "1").as_bytes()));
        for (old, new) in
            [("0.25", "0.26"), ("null", "0"), ("\"b\"", "\"B\""), ("true", "false"), ("one", "two")]
        {
            assert!(is_broken(text.replace(old, new).as_bytes()), "{old}");
        }
    }
}
