//! How a model marks its thinking and its calls.

/// How models that were not taught a way to call tools are asked to.
pub(crate) const PLAIN_MARKER: &str = "<tool_call>";
pub(super) const MISTRAL_MARKER: &str = "[TOOL_CALLS]";
/// What the families that mark their calls begin them with.
const CALL_MARKERS: [&str; 6] = [
    PLAIN_MARKER,
    MISTRAL_MARKER,
    "<|tool_call|>",
    "<｜tool▁calls▁begin｜>",
    "<function_call>",
    "functools[",
];

/// What a template shows of how its model writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// The tags around its thinking.
    pub thinking: Option<[String; 2]>,
    /// What its calls begin with, if the template describes tools to it.
    pub calls: Option<String>,
    pub infills: bool,
}

impl Dialect {
    pub(crate) fn of_jinja(source: &str) -> Self {
        let tags = ["<think>", "</think>"];
        let marker = CALL_MARKERS.into_iter().find(|marker| source.contains(marker)).unwrap_or("{");
        let lists_tools = source
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .any(|word| word == "tools");
        Self {
            thinking: tags.iter().all(|tag| source.contains(tag)).then(|| tags.map(String::from)),
            calls: lists_tools.then(|| marker.into()),
            infills: false,
        }
    }
}
