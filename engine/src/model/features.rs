//! What a model can be asked.

/// What a model was taught besides plain answers, as its files show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Features {
    /// It was taught to call tools. Any model can be constrained to.
    pub tools: bool,
    /// It was taught to think before it answers.
    pub thinking: bool,
    /// It was taught to write the text between a prefix and a suffix.
    pub infill: bool,
    /// It sees images.
    pub vision: bool,
}
