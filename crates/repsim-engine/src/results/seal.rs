//! The checksum that `run.json` keeps of itself. It covers the values, so that a file may be indented or ordered anew.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const KEY: &str = "checksum";

/// The hash of a JSON value, taken as it is parsed so that the value is never held.
#[derive(Clone, Copy, PartialEq)]
struct Digest(u64);

impl Digest {
    fn of(kind: u8, bytes: &[u8]) -> Self {
        Self(xxh3_64_with_seed(bytes, kind.into()))
    }

    fn of_text(text: &str) -> Self {
        Self::of(b's', text.as_bytes())
    }

    /// By its bits, since its shortest text is up to a library.
    fn of_number(number: f64) -> Self {
        Self::of(b'f', &(number + 0.0).to_le_bytes())
    }

    fn of_fields(fields: &BTreeMap<String, Self>) -> Self {
        fields.iter().fold(Self::of(b'o', &[]), |all, (key, &value)| {
            all.then(Self::of_text(key)).then(value)
        })
    }

    fn then(self, next: Self) -> Self {
        Self(xxh3_64(
            [self.0.to_le_bytes(), next.0.to_le_bytes()].as_flattened(),
        ))
    }

    fn text(self) -> String {
        format!("{:016x}", self.0)
    }
}

struct DigestVisitor;

impl<'de> Visitor<'de> for DigestVisitor {
    type Value = Digest;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Digest, E> {
        Ok(Digest::of(b'n', &[]))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Digest, E> {
        Ok(Digest::of(b'b', &[flag.into()]))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Digest, E> {
        Ok(Digest::of_number(number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Digest, E> {
        Ok(Digest::of_number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Digest, E> {
        Ok(Digest::of_number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Digest, E> {
        Ok(Digest::of_text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Digest, A::Error> {
        let mut all = Digest::of(b'a', &[]);
        while let Some(item) = items.next_element()? {
            all = all.then(item);
        }
        Ok(all)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Digest, A::Error> {
        let fields = BTreeMap::deserialize(serde::de::value::MapAccessDeserializer::new(entries))?;
        Ok(Digest::of_fields(&fields))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DigestVisitor)
    }
}

#[derive(Serialize)]
struct Sealed<'a, T> {
    #[serde(flatten)]
    record: &'a T,
    checksum: String,
}

/// Writes a record as JSON, with its checksum as the last key.
pub fn write(out: &mut dyn Write, record: &impl Serialize) -> io::Result<()> {
    let digest: Digest = serde_json::from_slice(&serde_json::to_vec(record)?)?;
    Ok(serde_json::to_writer_pretty(
        out,
        &Sealed {
            record,
            checksum: digest.text(),
        },
    )?)
}

/// Whether some JSON has a checksum that does not hold. One without any passes, as in a folder of format 1.
pub fn fails_checksum(json: &[u8]) -> bool {
    let mut fields: BTreeMap<String, Digest> = serde_json::from_slice(json).unwrap_or_default();
    fields
        .remove(KEY)
        .is_some_and(|stored| stored != Digest::of_text(&Digest::of_fields(&fields).text()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_changed_value_breaks_it() {
        let mut text = Vec::new();
        write(
            &mut text,
            &json!({"lower": [0.25, null], "names": {"a": "b", "c": true}, "one": 1.0}),
        )
        .unwrap();
        let text = String::from_utf8(text).unwrap();
        assert!(!fails_checksum(
            text.replace('\n', "").replace("1.0", "1").as_bytes()
        ));
        for (old, new) in [
            ("0.25", "0.26"),
            ("null", "0"),
            ("\"b\"", "\"B\""),
            ("true", "false"),
            ("one", "two"),
        ] {
            assert!(fails_checksum(text.replace(old, new).as_bytes()), "{old}");
        }
        // Result folders hold such checksums, so this one must never change.
        assert!(text.contains("\"checksum\": \"17dcc55b71830aec\""), "{text}");
    }
}
