//! Everything that can go wrong, each with its cause and the way out.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// The result of a Keel call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded, or a request could not be answered.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's files cannot be run.
    #[error("cannot load {}: {}", path.display(), listed(problems))]
    #[non_exhaustive]
    Model {
        /// The file or folder, or the name given to a [`Source`](crate::Source).
        path: PathBuf,
        /// Everything found wrong with it.
        problems: Vec<Problem>,
    },
    /// One of the model's files was changed while it was in use. Nothing that was computed from the new bytes was
    /// given out, and the model answers no more.
    #[error(
        "{} was changed while it was in use; when it is whole, try again or load it again",
        path.display()
    )]
    #[non_exhaustive]
    Changed {
        /// The file, or else the model's folder or name.
        path: PathBuf,
    },
    /// An option or a request has a value that is not allowed.
    #[error("{0}")]
    Invalid(String),
    /// An image is damaged, in another format, or beyond a limit.
    #[error("cannot read {name}: {cause}")]
    #[non_exhaustive]
    Image {
        /// Its [name](crate::Image::named), or else its number in the request.
        name: String,
        /// What is wrong with it, and what to do.
        cause: String,
    },
    /// The prompt leaves no room for an answer.
    #[error(
        "the prompt has {tokens} tokens and the context holds {context}, answer included; \
         shorten the prompt or raise the context size{}",
        images_share(*.image_tokens)
    )]
    #[non_exhaustive]
    PromptTooLong {
        /// Tokens in the prompt.
        tokens: usize,
        /// Those of them that are images'.
        image_tokens: usize,
        /// Tokens that the context holds.
        context: usize,
    },
    /// The KV cache could not grow to the context that was planned, because something else has taken the memory.
    #[error(
        "the request has reached {tokens} tokens and there is now memory for only {room}; \
         unload other models or close other programs, and ask again"
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// Tokens in the prompt and the answer so far.
        tokens: usize,
        /// Tokens that there is room for.
        room: usize,
    },
    /// The model's chat template refused the conversation, or is faulty.
    #[error("the model's chat template failed: {0}")]
    Template(String),
    /// The model finished an answer or a call that does not follow its JSON Schema. Another try may.
    #[error("the model's answer is not valid: {0}")]
    Violation(String),
    /// No allowed device could do the work.
    #[error("no device could run the model: {}", listed(causes))]
    #[non_exhaustive]
    Device {
        /// What went wrong on each device that was tried, in order.
        causes: Vec<String>,
    },
    /// A model could not be written. Whatever was at the path is unchanged.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file that was to be written.
        path: PathBuf,
        /// Why it was not, and what to do.
        cause: String,
    },
    /// The engine's thread ended before the answer did.
    #[error("the engine stopped before the answer was complete; load the model again")]
    Stopped,
}

impl Error {
    pub(crate) fn no_thread(error: io::Error) -> Self {
        Self::Device { causes: vec![format!("cannot start a thread: {error}")] }
    }

    pub(crate) fn unwritable(path: &Path, error: &io::Error) -> Self {
        let cause = match error.kind() {
            io::ErrorKind::AlreadyExists => {
                "it exists; choose another name, or replace it with --force".into()
            }
            io::ErrorKind::Interrupted => "it was interrupted".into(),
            _ => format!("{error}; check the path, its permissions and the free space"),
        };
        Self::Write { path: path.into(), cause }
    }
}

/// One thing wrong with a model's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// The sort of problem.
    pub kind: ProblemKind,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
    /// Whether a file that is cut short or absent would explain it.
    #[serde(skip)]
    pub(crate) echo: Echo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Echo {
    #[default]
    None,
    OfTruncation,
    OfAbsentFile,
}

/// The sorts of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// A file is absent or cannot be read.
    Unreadable,
    /// A file is not in a model format at all.
    NotAModel,
    /// A file ends too soon.
    Truncated,
    /// A file contradicts its format or itself.
    Damaged,
    /// A file is sound, but uses something that Keel does not run.
    Unsupported,
    /// Some weights are NaN or infinite.
    NonFinite,
    /// The chat template is absent or does not render. Plain text, or another template, is unaffected.
    Template,
}

impl Problem {
    pub(crate) fn new(kind: ProblemKind, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), remedy: remedy.into(), echo: Echo::None }
    }

    pub(crate) fn damaged(cause: impl Into<String>) -> Self {
        Self::new(ProblemKind::Damaged, cause, "download or convert the model again")
    }

    pub(crate) fn unsupported(what: impl fmt::Display, supported: impl fmt::Display) -> Self {
        Self::new(
            ProblemKind::Unsupported,
            format!("{what} is not supported"),
            format!("Keel runs {supported}"),
        )
    }

    pub(crate) fn inexpressible(what: impl fmt::Display) -> Self {
        let cause = format!("GGUF has no way to record {what}");
        Self::new(ProblemKind::Unsupported, cause, "run the model from the files that it has now")
    }

    pub(crate) fn truncated(actual: u64, needed: u128) -> Self {
        let cause = format!("the file is truncated: it has {actual} bytes and needs at least {needed}");
        Self::new(ProblemKind::Truncated, cause, "download or copy it again, and check for a full disk")
    }

    /// Names the file that the problem is in, for a model of several files.
    pub(crate) fn in_file(mut self, name: &str) -> Self {
        self.cause = format!("{}: {}", name.escape_debug(), self.cause);
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}; {}", self.cause, self.remedy)
    }
}

/// Quotes text from a file or a request for a message, with control characters escaped.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 120;
    let shown = &text[..text.floor_char_boundary(LONGEST)];
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

/// Why a build without this Cargo feature refuses `what`.
#[cfg(not(all(feature = "templates", feature = "grammars", feature = "images")))]
pub(crate) fn unbuilt(what: &str, feature: &str) -> String {
    format!("{what} are not in this build; turn on the feature `{feature}` of keel-engine")
}

fn listed(items: &[impl fmt::Display]) -> String {
    const MOST: usize = 12;
    if let [only] = items {
        return only.to_string();
    }
    let mut list: String = items.iter().take(MOST).map(|item| format!("\n  - {item}")).collect();
    if items.len() > MOST {
        list += &format!("\n  and {} more", items.len() - MOST);
    }
    list
}

fn images_share(tokens: usize) -> String {
    match tokens {
        0 => String::new(),
        _ => format!(
            ". Images take {tokens} of them and are never cut; send fewer or smaller ones, or lower KEEL_MAX_IMAGE_TOKENS"
        ),
    }
}
