//! Finds the images that a typed message names by their paths.

use std::ops::Range;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keel_engine::{Image, tools};

use super::Failure;
use super::session::Session;

/// Those that cannot be read are here too, so that they are refused and not passed over.
const EXTENSIONS: [&str; 12] =
    ["png", "jpg", "jpeg", "jfif", "webp", "gif", "heic", "heif", "avif", "bmp", "tif", "tiff"];
const QUOTES: [char; 3] = ['"', '\'', '`'];
const MAX_PATH_BYTES: usize = 1024;

/// The message as the model is to read it, and its images as base64. Inside a sentence, a file keeps its own name.
pub(super) fn take(message: &str, session: &Session) -> Result<(String, Vec<String>), Failure> {
    let (found, absent) = paths(message);
    if (found.is_empty() && absent.is_empty()) || !session.can("vision") {
        for (_, path) in found {
            log::warn!(
                "warning: this model sees no images, so it is told only the path {}; if it was published with a \
                 projector, pull it again, or give that with --mmproj",
                path.display()
            );
        }
        return Ok((message.into(), Vec::new()));
    }
    for word in absent {
        let cause =
            if word.starts_with("//") { "is a URL, which Keel does not fetch" } else { "is not found" };
        log::warn!("warning: {word} {cause}, so the model is told only its name");
    }
    let (mut text, mut images, mut done) = (String::new(), Vec::new(), 0);
    for (index, (span, path)) in found.iter().enumerate() {
        let image = Image::open(path)?;
        tools::check_image(&image)?;
        images.push(STANDARD.encode(image.bytes()));
        text += &message[done..span.start];
        done = span.end;
        let mut gaps = found[index..].windows(2).map(|pair| &message[pair[0].0.end..pair[1].0.start]);
        let is_last = message[found[found.len() - 1].0.end..].trim().is_empty()
            && gaps.all(|gap| gap.trim().is_empty());
        if !text.trim().is_empty() && !is_last {
            text += &path.file_name().unwrap_or_default().to_string_lossy();
        }
    }
    Ok(((text + &message[done..]).trim().into(), images))
}

/// The files, each with where it is named, and the words that end as an image's name and lead to none.
fn paths(message: &str) -> (Vec<(Range<usize>, PathBuf)>, Vec<&str>) {
    let (mut found, mut absent) = (Vec::<(Range<usize>, PathBuf)>::new(), Vec::new());
    for (dot, _) in message.match_indices('.') {
        let extension =
            message[dot + 1..].split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
        if !EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            continue;
        }
        let end = dot + 1 + extension.len();
        let earliest = found
            .last()
            .map_or(0, |(span, _)| span.end)
            .max(message.floor_char_boundary(dot.saturating_sub(MAX_PATH_BYTES)));
        // A name may have spaces, so the longest that leads to a file is taken.
        // Chinese and Japanese put no space before one.
        let parts_words = |letter: char| {
            letter.is_whitespace()
                || QUOTES.contains(&letter)
                || "([<@:,“‘".contains(letter)
                || letter >= '\u{3000}'
        };
        let later =
            message[earliest..dot].match_indices(parts_words).map(|(at, gap)| earliest + at + gap.len());
        let starts: Vec<usize> = [earliest].into_iter().chain(later).collect();
        match starts.iter().find_map(|&start| Some((start, file(&message[start..end])?))) {
            Some((start, path)) => {
                let is_quoted = QUOTES.iter().any(|&quote| {
                    message[earliest..start].ends_with(quote) && message[end..].starts_with(quote)
                });
                found.push((start - usize::from(is_quoted)..end + usize::from(is_quoted), path));
            }
            None => absent.extend(
                starts
                    .iter()
                    .rfind(|&&start| start < dot)
                    .filter(|_| !message[..dot].ends_with(' '))
                    .map(|&start| &message[start..end]),
            ),
        }
    }
    (found, absent)
}

/// As it is written, or as a terminal escapes a file that is dropped on it.
fn file(written: &str) -> Option<PathBuf> {
    let located = |text: String| match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    };
    let addressed = reqwest::Url::parse(written).ok().filter(|url| url.scheme() == "file" && !url.has_host());
    let spellings = [written.into(), written.replace('\\', ""), written.replace("'\\''", "'")];
    let addressed = addressed.and_then(|url| url.to_file_path().ok());
    spellings.map(located).into_iter().chain(addressed).find(|path| path.is_file())
}
