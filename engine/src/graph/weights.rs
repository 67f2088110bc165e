//! A graph names its weights. Their bytes are looked up only by the device that runs them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::format::{Format, Matrix};

/// A matrix, or one of the same shape for each expert.
#[derive(Clone, Debug)]
pub(crate) struct Weight {
    pub name: Arc<str>,
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub experts: usize,
}

#[derive(Default)]
pub(crate) struct Weights(HashMap<Arc<str>, Vec<Matrix>>);

impl Weights {
    /// A name stands for the same matrices each time, as when two weights are tied.
    pub(super) fn add(&mut self, name: &str, experts: Vec<Matrix>) -> Weight {
        let Matrix { format, rows, columns, .. } = experts[0];
        let weight = Weight { name: name.into(), format, rows, columns, experts: experts.len() };
        self.0.insert(Arc::clone(&weight.name), experts);
        weight
    }

    /// For each expert, its matrix of each of `weights`.
    pub(crate) fn by_expert(&self, weights: &[Weight]) -> Vec<Vec<Matrix>> {
        let of_expert =
            |expert: usize| weights.iter().map(|weight| self.0[&weight.name][expert].clone()).collect();
        (0..weights.first().map_or(0, |weight| weight.experts)).map(of_expert).collect()
    }
}
