//! What a folder's model is as a GGUF file, noted down while its graph is built.

use crate::format::gguf::{Keys, Value};
use crate::format::{Matrix, Original};

pub(crate) struct Export {
    architecture: &'static str,
    /// Every key but the tokenizer's.
    pub keys: Keys,
    pub tensors: Vec<Original>,
    /// Something that the model does and GGUF cannot say.
    pub obstacle: Option<&'static str>,
    /// Whether Keel knows how the architecture is written.
    pub is_known: bool,
}

impl Export {
    pub(super) fn new(architecture: &'static str, is_known: bool) -> Self {
        let keys = [("general.architecture".to_string(), architecture.into())].into();
        Self { architecture, keys, tensors: Vec::new(), obstacle: None, is_known }
    }

    pub(super) fn key(&mut self, name: &str, value: impl Into<Value>) {
        if !name.is_empty() {
            self.keys.insert(format!("{}.{name}", self.architecture), value.into());
        }
    }

    pub(super) fn vector(&mut self, name: &str, values: &[f32]) {
        let Matrix { format, data, .. } = Matrix::of_floats(1, values);
        self.tensors.push(Original {
            name: name.into(),
            shape: vec![values.len()],
            format,
            pieces: vec![data],
        });
    }

    pub(super) fn require(&mut self, is_expressible: bool, otherwise: &'static str) {
        self.obstacle = self.obstacle.or((!is_expressible).then_some(otherwise));
    }
}
