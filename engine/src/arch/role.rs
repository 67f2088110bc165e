//! Which of a checkpoint's graphs is meant.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Role {
    #[default]
    Model,
    /// The same, and each step also gives its tokens' last hidden vectors.
    ModelWithHead,
    Head,
}
