//! What a file notes about a variable or a group.

use std::collections::BTreeMap;

use crate::array::Number;

/// A scalar is a list of one.
pub enum Attribute {
    Texts(Vec<String>),
    Numbers { values: Vec<f64>, stored_as: Number },
}

#[derive(Default)]
pub struct Attributes(pub BTreeMap<String, Attribute>);

impl Attributes {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn texts(&self, name: &str) -> &[String] {
        if let Some(Attribute::Texts(texts)) = self.0.get(name) {
            texts
        } else {
            &[]
        }
    }

    /// Empty if there is none.
    pub fn text(&self, name: &str) -> &str {
        self.texts(name).first().map_or("", String::as_str)
    }

    /// Its numbers, even if they are written as text.
    pub fn numbers(&self, name: &str) -> Vec<f64> {
        match self.0.get(name) {
            Some(Attribute::Numbers { values, .. }) => values.clone(),
            _ => self
                .texts(name)
                .iter()
                .filter_map(|text| text.trim().parse().ok())
                .collect(),
        }
    }

    pub fn stored_as(&self, name: &str) -> Option<Number> {
        match self.0.get(name)? {
            Attribute::Numbers { stored_as, .. } => Some(*stored_as),
            Attribute::Texts(_) => None,
        }
    }
}
