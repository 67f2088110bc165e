//! How much accuracy the CPU may trade for speed.

use crate::error::{Error, quoted};

/// What the CPU may round activations to, before it multiplies quantised weights by them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CpuPrecision {
    /// No rounding, and the slowest.
    F32,
    /// It moves log-probabilities by hundredths.
    #[default]
    Int16,
    /// As llama.cpp does. Prompts, and many answers at once, are faster, but log-probabilities move by tenths.
    Int8,
}

impl std::str::FromStr for CpuPrecision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_lowercase().as_str() {
            "f32" => Ok(Self::F32),
            "int16" => Ok(Self::Int16),
            "int8" => Ok(Self::Int8),
            _ => Err(Error::Invalid(format!(
                "there is no CPU precision {}; choose f32, int16 or int8",
                quoted(name)
            ))),
        }
    }
}
