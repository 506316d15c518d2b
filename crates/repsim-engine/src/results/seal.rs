//! The checksum that `run.json` keeps of itself. It covers the parsed values and not the text, so it survives another
//! indentation or order of keys.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The key that [`Sealed`] stores the checksum under.
const KEY: &str = "checksum";

/// The hash of a JSON value, computed while the value is parsed, so that the value itself is never built in memory.
#[derive(Clone, Copy, PartialEq)]
struct Digest(u64);

impl Digest {
    /// `kind` is a letter for the JSON type. It seeds the hash, so that `[]`, `{}`, `""` and `null` all differ.
    fn of(kind: u8, bytes: &[u8]) -> Self {
        Self(xxh3_64_with_seed(bytes, kind.into()))
    }

    fn of_text(text: &str) -> Self {
        Self::of(b's', text.as_bytes())
    }

    /// Hashes a number's bits, since its shortest text depends on the library. Adding 0 turns -0 into 0.
    fn of_number(number: f64) -> Self {
        Self::of(b'f', &(number + 0.0).to_le_bytes())
    }

    /// Hashes an object in the order of its keys, whatever their order in the file is.
    fn of_fields(fields: &BTreeMap<String, Self>) -> Self {
        let mut digest = Self::of(b'o', &[]);
        for (key, &value) in fields {
            digest = digest.followed_by(Self::of_text(key)).followed_by(value);
        }
        digest
    }

    fn followed_by(self, next: Self) -> Self {
        Self(xxh3_64(
            [self.0.to_le_bytes(), next.0.to_le_bytes()].as_flattened(),
        ))
    }

    fn to_hex(self) -> String {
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
        let mut digest = Digest::of(b'a', &[]);
        while let Some(item) = items.next_element()? {
            digest = digest.followed_by(item);
        }
        Ok(digest)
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

/// A record with its checksum as one more key.
#[derive(Serialize)]
struct Sealed<'a, T> {
    #[serde(flatten)]
    record: &'a T,
    checksum: String,
}

/// Writes a record as JSON, with its checksum as the last key.
pub(super) fn write(out: &mut dyn Write, record: &impl Serialize) -> io::Result<()> {
    let digest: Digest = serde_json::from_slice(&serde_json::to_vec(record)?)?;
    let sealed = Sealed {
        record,
        checksum: digest.to_hex(),
    };
    serde_json::to_writer_pretty(out, &sealed)?;
    Ok(())
}

/// Whether some JSON has a checksum that its values do not match. JSON without a checksum passes, as in a folder of
/// format 1.
pub(super) fn fails_checksum(json: &[u8]) -> bool {
    let mut fields: BTreeMap<String, Digest> = serde_json::from_slice(json).unwrap_or_default();
    let Some(stored) = fields.remove(KEY) else {
        return false;
    };
    // The stored checksum was parsed into a digest like any other text, so the expected one is hashed in the same way.
    let expected = Digest::of_fields(&fields).to_hex();
    stored != Digest::of_text(&expected)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn digest(json: &str) -> u64 {
        let Digest(hash) = serde_json::from_str(json).unwrap();
        hash
    }

    #[test]
    fn the_spelling_of_a_value_does_not_count() {
        assert_eq!(digest(r#"{"a": 1, "b": 2}"#), digest(r#"{"b":2.0,"a":1e0}"#));
        assert_eq!(digest("-0.0"), digest("0"));
    }

    #[test]
    fn the_type_and_the_order_of_a_list_count() {
        let values = [
            "[]", "{}", r#""""#, "null", "0", "false", "[1, 2]", "[2, 1]", "[[1], 2]",
        ];
        let distinct = std::collections::BTreeSet::from(values.map(digest));
        assert_eq!(distinct.len(), values.len());
    }

    #[test]
    fn json_without_a_checksum_passes() {
        assert!(!fails_checksum(br#"{"format": 1}"#));
        assert!(fails_checksum(br#"{"format": 1, "checksum": "0"}"#));
    }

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
