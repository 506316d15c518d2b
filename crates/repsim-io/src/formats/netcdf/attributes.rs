//! The attributes of a variable or a group, in one form for classic NetCDF and HDF5.

use std::collections::BTreeMap;

use crate::array::Number;

/// An attribute's value. A scalar is a list of one item.
pub enum Attribute {
    Texts(Vec<String>),
    Numbers { values: Vec<f64>, stored_as: Number },
}

#[derive(Default)]
pub struct Attributes {
    pub by_name: BTreeMap<String, Attribute>,
}

impl Attributes {
    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// An attribute's texts. There are none if it is missing or holds numbers.
    pub fn texts(&self, name: &str) -> &[String] {
        match self.by_name.get(name) {
            Some(Attribute::Texts(texts)) => texts,
            _ => &[],
        }
    }

    /// An attribute's first text, or an empty string.
    pub fn text(&self, name: &str) -> &str {
        self.texts(name).first().map_or("", String::as_str)
    }

    /// An attribute's numbers, even if they are written as text.
    pub fn numbers(&self, name: &str) -> Vec<f64> {
        match self.by_name.get(name) {
            Some(Attribute::Numbers { values, .. }) => values.clone(),
            _ => self
                .texts(name)
                .iter()
                .filter_map(|text| text.trim().parse().ok())
                .collect(),
        }
    }

    /// The format that a numeric attribute has in the file.
    pub fn stored_as(&self, name: &str) -> Option<Number> {
        match self.by_name.get(name)? {
            Attribute::Numbers { stored_as, .. } => Some(*stored_as),
            Attribute::Texts(_) => None,
        }
    }
}
