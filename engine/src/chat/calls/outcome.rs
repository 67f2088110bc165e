//! What reading a call gives in any syntax, and how the end of the text bears on that.

use serde_json::{Map, Value};

/// Whether any text comes after this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Open,
    /// None, though the model had more to write.
    Cut,
    Whole,
}

/// Why some text gives no call.
pub(super) enum Miss {
    Broken,
    Unclosed,
    /// The next character may settle it.
    Undecided,
    /// Only one of these marks can settle it.
    Lacks(&'static [&'static str]),
}

/// A tool's name and its arguments.
pub(super) type Invocation = (String, Map<String, Value>);
/// The calls that were read, and the text that follows them.
pub(super) type Read<'a> = Result<(Vec<Invocation>, &'a str), Miss>;

/// The text before the token that ends a call, and the text after it. The end of a whole answer stands for that token.
pub(super) fn before<'a>(
    text: &'a str,
    end: &'static [&'static str; 1],
    ending: Ending,
) -> Result<(&'a str, &'a str), Miss> {
    text.split_once(end[0]).or((ending == Ending::Whole).then_some((text, ""))).ok_or(Miss::Lacks(end))
}
