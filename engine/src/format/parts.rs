//! A GGUF in one file, or split into `NAME-00001-of-00003.gguf` and its fellows.

use std::path::Path;

use super::Bytes;
use super::gguf::{Gguf, Value};
use super::headers::Extent;
use super::input::Input;
use super::vision::is_projector;
use crate::error::{Problem, ProblemKind, quoted};

/// A part's name, and the part if it is there.
pub(super) type Part = (String, Option<Input>);

/// The parts as one, and whether every tensor is listed. What does not stop the reading goes to `problems`.
pub(super) fn read(
    parts: &[Part],
    extent: Extent,
    problems: &mut Vec<Problem>,
) -> Result<(Gguf, bool), Problem> {
    let open = |index: usize, problems: &mut Vec<Problem>| {
        let (name, input) = &parts[index];
        let named = |problem: Problem| if parts.len() > 1 { problem.in_file(name) } else { problem };
        let input = input.as_ref().ok_or_else(|| {
            let cause = format!("{}, part {} of {}, is missing", quoted(name), index + 1, parts.len());
            Problem::new(ProblemKind::Unreadable, cause, "put every part in one folder")
        })?;
        let (part, truncation) = input.gguf(extent).map_err(named)?;
        problems.extend(truncation.map(named));
        Ok::<_, Problem>(part)
    };
    let count =
        |part: &Gguf, key: &str| part.keys.get(key).and_then(Value::as_count).map(|count| count as usize);
    let place =
        |part: &Gguf| (count(part, "split.no").unwrap_or(0), count(part, "split.count").unwrap_or(1).max(1));
    let misplaced = |name: &str, (index, total): (usize, usize)| {
        let cause =
            format!("{} holds part {} of {total} of a split model", quoted(name), index.saturating_add(1));
        let remedy = format!("keep the parts in one folder, under names like NAME-00001-of-{total:05}.gguf");
        Problem::new(ProblemKind::Unreadable, cause, remedy)
    };

    let mut whole = open(0, problems)?;
    match place(&whole) {
        // Joining the parts can leave the first one's name.
        (0, 1) => return Ok((whole, true)),
        found if found != (0, parts.len()) => return Err(misplaced(&parts[0].0, found)),
        _ => {}
    }
    let mut is_listed = true;
    for index in 1..parts.len() {
        let added = open(index, problems).and_then(|part| {
            if place(&part) != (index, parts.len()) {
                return Err(misplaced(&parts[index].0, place(&part)));
            }
            if let Some(name) = part.tensors.keys().find(|name| whole.tensors.contains_key(*name)) {
                return Err(mixed(format!("tensor {} is in two parts", quoted(name))));
            }
            whole.tensors.extend(part.tensors);
            Ok(())
        });
        is_listed &= added.is_ok();
        problems.extend(added.err());
    }
    let found = whole.tensors.len();
    if let Some(expected) = count(&whole, "split.tensors.count").filter(|count| is_listed && *count != found)
    {
        problems.push(mixed(format!("the parts hold {found} tensors, and the first says {expected}")));
    }
    Ok((whole, is_listed))
}

fn mixed(cause: String) -> Problem {
    Problem::new(ProblemKind::Damaged, cause, "download all the parts again, from one release")
}

/// Whether the file is one of llama.cpp's projectors, whatever its name.
pub fn holds_a_projector(path: &Path) -> bool {
    let surveyed = Bytes::map(path).and_then(|file| Gguf::survey(&file, Extent::Headers));
    surveyed.is_ok_and(|(gguf, _)| is_projector(&gguf.keys))
}

/// Whether the start of a GGUF or safetensors file holds all of its header, or shows that it has none.
pub fn has_header(path: &Path) -> bool {
    let Ok(file) = Bytes::map(path) else { return true };
    match file.split_first_chunk() {
        Some((length, rest)) if !file.starts_with(b"GGUF") && rest.starts_with(b"{") => {
            u64::from_le_bytes(*length) <= rest.len() as u64
        }
        _ => {
            !Gguf::survey(&file, Extent::Headers).is_err_and(|problem| problem.kind == ProblemKind::Truncated)
        }
    }
}
