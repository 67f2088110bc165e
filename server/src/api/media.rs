//! Images, sound and files, which no model here can read.

use super::error::ApiError;
use super::scope;

/// Who gave a part of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sender {
    /// To answer a question about it unseen would be to make the answer up, so it is refused.
    User,
    /// The model asked for it, and can go on in another way once it is told.
    Tool,
}

impl Sender {
    /// Some protocols allow only text in a result, so agents put its images into a user's message that follows it.
    pub(super) fn of(role: &str, earlier_role: Option<&str>) -> Self {
        if role == "tool" || (role == "user" && earlier_role == Some("tool")) {
            Self::Tool
        } else {
            Self::User
        }
    }

    /// The words that stand for a part of the type `kind`.
    pub(super) fn stand_in(self, kind: &str) -> Result<String, ApiError> {
        let (plural, one) = match kind {
            _ if kind.contains("image") => ("images", "An image"),
            _ if kind.contains("audio") => ("audio", "A sound"),
            _ if kind.contains("video") => ("video", "A video"),
            _ if kind.contains("file") || kind == "document" => ("files", "A file"),
            _ => return Err(ApiError::unsupported_kind("parts", kind)),
        };
        ApiError::refuse_if(self == Self::User, plural)?;
        scope::leave_out(kind);
        Ok(format!("[{one} was left out here, because this model reads only text.]"))
    }
}
