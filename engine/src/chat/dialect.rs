//! How a model marks its thinking and its calls.

/// How models that were not taught a way to call tools are asked to.
pub(super) const PLAIN_MARKER: &str = "<tool_call>";
pub(super) const MISTRAL_MARKER: &str = "[TOOL_CALLS]";
pub(super) const GEMMA_MARKER: &str = "<|tool_call>";
pub(super) const LFM_MARKER: &str = "<|tool_call_start|>";
pub(super) const HARMONY_MARKER: &str = "<|channel|>commentary to=functions.";
/// What the families that mark their calls begin them with.
const CALL_MARKERS: [&str; 6] = [
    PLAIN_MARKER,
    MISTRAL_MARKER,
    "<|tool_call|>",
    "<｜tool▁calls▁begin｜>",
    "<function_call>",
    "functools[",
];

pub(super) const THINK_TAGS: [&str; 2] = ["<think>", "</think>"];
pub(super) const MISTRAL_TAGS: [&str; 2] = ["[THINK]", "[/THINK]"];
pub(super) const GEMMA_TAGS: [&str; 2] = ["<|channel>thought", "<channel|>"];
/// Harmony's thinking is a message, so it ends where the next one's header begins.
pub(super) const HARMONY_TAGS: [&str; 2] = ["<|channel|>analysis<|message|>", "<|end|><|start|>assistant"];
pub(super) const HARMONY_START: &str = "<|start|>assistant";
pub(super) const HARMONY_ANSWER: &str = "<|channel|>final<|message|>";

/// What a template shows of how its model writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// The tags around its thinking.
    pub thinking: Option<[String; 2]>,
    /// Whether only some models with these tags think, so that none may be made to.
    pub may_not_think: bool,
    /// What its calls begin with, if the template describes tools to it.
    pub calls: Option<String>,
    pub infills: bool,
}

impl Dialect {
    pub(super) fn new(tags: Option<[&str; 2]>, marker: &str) -> Self {
        Self {
            thinking: tags.map(|tags| tags.map(String::from)),
            calls: Some(marker.into()),
            ..Self::default()
        }
    }

    pub(crate) fn of_jinja(source: &str) -> Self {
        let lists_tools = source
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .any(|word| word == "tools");
        let shown = Self::of_family(source).unwrap_or_else(|| {
            let is_shown = |tags: &[&str; 2]| tags.iter().all(|tag| source.contains(tag));
            Self::new([THINK_TAGS, MISTRAL_TAGS].into_iter().find(is_shown), marker_in(source))
        });
        Self { calls: shown.calls.filter(|_| lists_tools), ..shown }
    }

    /// The families whose templates, in either language, need not spell all that their models write.
    pub(super) fn of_family(source: &str) -> Option<Self> {
        let has = |mark: &str| source.contains(mark);
        if ["<|start|>", "<|channel|>", "<|message|>"].into_iter().all(has) {
            Some(Self::new(Some(HARMONY_TAGS), HARMONY_MARKER))
        } else if has("<|turn>") && has("<turn|>") {
            Some(Self::new(Some(GEMMA_TAGS), GEMMA_MARKER))
        } else if [LFM_MARKER, "<|tool_list_start|>", "List of tools: ["].into_iter().any(has) {
            Some(Self::new(has(THINK_TAGS[1]).then_some(THINK_TAGS), LFM_MARKER))
        } else {
            None
        }
    }

    /// A parser says how a reply is read, but only the template can describe tools.
    pub(super) fn read_as(&self, parser: Self) -> Self {
        Self {
            may_not_think: parser.may_not_think && !self.thinks(),
            calls: parser.calls.filter(|_| self.calls.is_some()),
            infills: self.infills,
            thinking: parser.thinking,
        }
    }

    pub(crate) fn thinks(&self) -> bool {
        self.thinking.is_some() && !self.may_not_think
    }

    pub(crate) fn is_harmony(&self) -> bool {
        self.thinking.as_ref().is_some_and(|tags| *tags == HARMONY_TAGS)
    }

    /// What a call begins with, whether the model was taught to make one or is constrained to.
    pub(crate) fn marker(&self) -> &str {
        if self.is_harmony() { HARMONY_MARKER } else { self.calls.as_deref().unwrap_or(PLAIN_MARKER) }
    }

    /// How text that no template has framed is read: it has no thinking, and no messages.
    pub(crate) fn unframed(self) -> Self {
        Self { thinking: None, calls: self.calls.filter(|marker| marker != HARMONY_MARKER), ..self }
    }

    /// Whether `prompt` leaves the model in its thinking.
    pub(crate) fn starts_thinking(&self, prompt: &str) -> bool {
        self.thinking.as_ref().is_some_and(|[open, _]| prompt.trim_end().ends_with(open))
    }

    /// Many models think although their template shows no tags for it.
    pub(crate) fn or_usual_tags(self) -> Self {
        match self.thinking {
            Some(_) => self,
            None => Self { thinking: Some(THINK_TAGS.map(String::from)), may_not_think: true, ..self },
        }
    }

    /// What must follow `prompt` for a constraint to hold. In harmony that starts with a message's header.
    pub(crate) fn before_constraint(&self, prompt: &str) -> &str {
        if self.is_harmony() && !prompt.trim_end().ends_with(HARMONY_START) { HARMONY_TAGS[1] } else { "" }
    }
}

/// The marker that a template spells. With none, calls are bare JSON.
pub(super) fn marker_in(source: &str) -> &'static str {
    CALL_MARKERS.into_iter().find(|marker| source.contains(marker)).unwrap_or("{")
}
