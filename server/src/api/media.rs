//! The parts of a message that are not text: images, and the sound and files that no model here can read.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use keel_engine::{Image, Message, tools};

use super::error::ApiError;
use super::scope;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// Where a message in Ollama's protocol wants its next image.
const PLACE: &str = "[img]";
const DAMAGED: &str = "it is no whole PNG, JPEG, WebP or GIF, or too large";
const UNREAD: &str = "this model cannot read it";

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
}

/// A message's text and images, as its parts are added in order.
#[derive(Default)]
pub(super) struct Said {
    pub text: String,
    pub images: Vec<Image>,
    /// Whether the last part was a text, which a blank line parts from the next.
    needs_gap: bool,
}

impl From<String> for Said {
    fn from(text: String) -> Self {
        Self { text, images: Vec::new(), needs_gap: true }
    }
}

impl Said {
    /// Ollama's images come before the text, or after a tool's, unless that has places for them.
    pub(super) fn of_ollama(text: &str, images: &[String], sender: Sender) -> Result<Self, ApiError> {
        let mut said = Self::default();
        let mut pieces: Vec<&str> = text.splitn(images.len() + 1, PLACE).collect();
        let at = if sender == Sender::Tool { pieces.len() } else { 0 };
        pieces.splice(at..at, vec![""; images.len() + 1 - pieces.len()]);
        for (index, piece) in pieces.into_iter().enumerate() {
            if !piece.is_empty() {
                said.add_text(piece);
            }
            images.get(index).map_or(Ok(()), |data| said.add_image(data, sender))?;
        }
        Ok(said)
    }

    pub(super) fn add_text(&mut self, text: &str) {
        self.text.extend([if self.needs_gap { "\n\n" } else { "" }, text]);
        self.needs_gap = true;
    }

    /// From base64, or a `data:` URL of that.
    pub(super) fn add_image(&mut self, given: &str, sender: Sender) -> Result<(), ApiError> {
        match (decoded(given), sender) {
            // An agent sends a result again with every turn, so a refusal would end its work for good.
            (Ok(bytes), Sender::Tool) if !tools::is_image(&bytes) => {
                self.add_text(&stand_in("image", "An image", DAMAGED))
            }
            (Ok(bytes), _) => {
                let image = Image::new(bytes).at(self.text.len());
                self.images.push(match sender {
                    Sender::User => image,
                    Sender::Tool => tools::with_stand_in(image, left_out("An image", DAMAGED)),
                });
                self.needs_gap = false;
            }
            (Err(_), Sender::Tool) => {
                self.add_text(&stand_in("image", "An image", "it was not sent as data"))
            }
            (Err(cause), Sender::User) => {
                let start = given[..given.floor_char_boundary(40)].escape_debug();
                return Err(ApiError::bad_request(format!("the image \"{start}…\" {cause}")));
            }
        }
        Ok(())
    }

    /// One that has no data, such as a provider's stored file.
    pub(super) fn add_absent_image(&mut self, sender: Sender) -> Result<(), ApiError> {
        ApiError::refuse_if(
            sender == Sender::User,
            "images that come without their data; send each one's bytes as base64",
        )?;
        self.add_image("", sender)
    }

    /// A part of the type `kind`, which is neither.
    pub(super) fn add_other(&mut self, kind: &str, sender: Sender) -> Result<(), ApiError> {
        let (plural, one) = match kind {
            _ if kind.contains("audio") => ("audio", "A sound"),
            _ if kind.contains("video") => ("video", "A video"),
            _ if kind.contains("file") || kind == "document" => ("files", "A file"),
            _ => return Err(ApiError::unsupported_kind("parts", kind)),
        };
        ApiError::refuse_if(sender == Sender::User, plural)?;
        self.add_text(&stand_in(kind, one, UNREAD));
        Ok(())
    }

    /// Puts it after what the message has.
    pub(super) fn add_to(self, message: &mut Message) {
        let start = message.content.len();
        message.content += &self.text;
        message.images.extend(self.images.into_iter().map(|image| {
            let offset = start + tools::offset(&image);
            image.at(offset)
        }));
    }
}

/// For a model that sees no images. Those of the user stay, for the engine to refuse.
pub(super) fn leave_out_tools_images(messages: &mut [Message]) {
    for index in 0..messages.len() {
        let earlier_role = messages[..index].last().map(|earlier| earlier.role.as_str());
        if Sender::of(&messages[index].role, earlier_role) == Sender::Tool {
            let Message { content, images, .. } = &mut messages[index];
            for place in std::mem::take(images).iter().rev().map(tools::offset) {
                let [before, after] =
                    [place > 0, place < content.len()].map(|has_text| if has_text { "\n\n" } else { "" });
                content.insert_str(place, &[before, &stand_in("image", "An image", UNREAD), after].concat());
            }
        }
    }
}

fn stand_in(kind: &str, one: &str, cause: &str) -> String {
    scope::leave_out(kind);
    left_out(one, cause)
}

fn left_out(one: &str, cause: &str) -> String {
    format!("[{one} was left out here, because {cause}.]")
}

fn decoded(given: &str) -> Result<Vec<u8>, &'static str> {
    let data = match given.split_once(':') {
        None => given,
        Some((scheme, rest)) if scheme.trim().eq_ignore_ascii_case("data") => {
            rest.split_once(',').unwrap_or_default().1
        }
        Some(_) => {
            return Err(
                "is a URL or a path, and Keel fetches neither; send its bytes as base64, or as a data: URL",
            );
        }
    };
    // `base64` breaks its lines, unless it is told not to.
    let letters: Vec<u8> = data.bytes().filter(|letter| !letter.is_ascii_whitespace()).collect();
    BASE64
        .decode(letters)
        .ok()
        .filter(|bytes| !bytes.is_empty())
        .ok_or("is not base64; send the file's own bytes in that, and not its path")
}
