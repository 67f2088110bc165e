//! Which of a repository's files a tag means, going by their names.

use keel_engine::tools::model_files::{self, Origin};

use super::listing::Listed;

/// For a repository of GGUF files, when the name has no tag.
const PREFERRED: [&str; 3] = ["Q4_K_M", "Q4_0", "Q8_0"];
/// A draft head's name or folder starts with one of these. A model's may have one further on, to say that it has the head too.
const DRAFTS: [&str; 6] = ["mtp", "eagle3", "dflash", "dspark", "draft", "drafter"];
/// Any of these after a tag makes it another.
const SIZES: [&str; 11] = ["4", "8", "s", "m", "l", "xs", "xl", "xxs", "xxl", "nl", "k"];
/// A header is read of at most this many files.
const MAX_TRIED: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Wish<'a> {
    /// The safetensors, or else a GGUF.
    Any,
    /// A GGUF, or else the safetensors.
    Gguf,
    Tag(&'a str),
    File(&'a str),
}

impl Wish<'_> {
    pub(super) fn is_promising(self, folder: &str) -> bool {
        match self {
            Self::File(path) => path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/')),
            Self::Tag(tag) => fit(folder, tag).is_some(),
            _ => model_files::is_module(folder) || PREFERRED.iter().any(|tag| fit(folder, tag).is_some()),
        }
    }

    /// Whether no folder could hold a better model than these files have.
    pub(super) fn is_met(self, listing: &[Listed]) -> bool {
        match self {
            Self::Any if safetensors(listing).is_some() => true,
            Self::Any | Self::Gguf => Self::Tag(PREFERRED[0]).is_met(listing),
            _ => self.models(listing).is_ok(),
        }
    }

    /// The files of each model that may be meant, likeliest first.
    pub(super) fn models(self, listing: &[Listed]) -> Result<Vec<Vec<&Listed>>, String> {
        let paths = listing.iter().map(|file| file.path.as_str());
        let mut ggufs: Vec<&str> = paths.filter(|path| model_files::is_gguf_model(path)).collect();
        let takes_safetensors = matches!(self, Self::Any) || matches!(self, Self::Gguf if ggufs.is_empty());
        if let Some(files) = safetensors(listing).filter(|_| takes_safetensors) {
            return Ok(vec![files]);
        }
        ggufs.dedup_by(|later, earlier| model_files::are_one_gguf(later, earlier));
        let has_models = !ggufs.iter().all(|path| is_accessory(path));
        let mut ranked: Vec<_> = ggufs.iter().filter_map(|path| Some((self.rank(path)?, *path))).collect();
        ranked.retain(|((_, fit), path)| !(has_models && is_accessory(path)) || *fit == 0);
        // The shortest name is the plainest: `Q4_K_M` means `m-Q4_K_M` before `m-UD-Q4_K_M`.
        let length = |place: usize, path| if place < PREFERRED.len() { stem(path).len() } else { 0 };
        ranked.sort_by_key(|&((place, fit), path)| {
            (fit > 0 && may_be_accessory(path), place, fit, length(place, path))
        });
        let parts =
            |found| listing.iter().filter(|file| model_files::are_one_gguf(&file.path, found)).collect();
        match (self, &ggufs[..]) {
            _ if !ranked.is_empty() => {
                Ok(ranked.into_iter().take(MAX_TRIED).map(|(_, path)| parts(path)).collect())
            }
            (Self::Any | Self::Gguf, _) => Err("the repository has no GGUF or safetensors weights".into()),
            (_, []) => {
                Err("the repository has no GGUF files; leave the tag off to use its safetensors".into())
            }
            (Self::Tag(wish) | Self::File(wish), _) => {
                Err(format!("no model's file is named for {wish}; the repository has {ggufs:?}"))
            }
        }
    }

    /// The place among the tags that would do, and the fit to that one.
    fn rank(self, path: &str) -> Option<(usize, u8)> {
        match self {
            Self::File(file) => model_files::are_one_gguf(path, file).then_some((0, 0)),
            Self::Tag(tag) => Some((0, fit(path, tag)?)),
            _ => (0..)
                .zip(PREFERRED)
                .find_map(|(place, tag)| Some((place, fit(path, tag)?)))
                .or(Some((PREFERRED.len(), 1))),
        }
    }
}

/// The one that serves the GGUF at `model`: from its own folder, or else from the top.
pub(super) fn projector<'a>(listing: &'a [Listed], model: &str) -> Option<&'a Listed> {
    let folder = |path: &str| path.rsplit_once('/').unwrap_or_default().0.to_string();
    let within = |wanted: String| {
        model_files::projector_among(
            listing.iter().map(|file| file.path.as_str()).filter(|path| folder(path) == wanted),
        )
    };
    let path =
        within(folder(model)).or_else(|| within(String::new())).filter(|_| model_files::is_gguf(model))?;
    listing.iter().find(|file| file.path == path)
}

fn safetensors(listing: &[Listed]) -> Option<Vec<&Listed>> {
    let paths: Vec<&str> = listing.iter().map(|file| file.path.as_str()).collect();
    let chosen = model_files::safetensors_model(&paths, Origin::Repository)?;
    Some(chosen.into_iter().filter_map(|path| listing.iter().find(|file| file.path == path)).collect())
}

/// A file's name, less its folder, the number of its part and its extension.
fn stem(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    model_files::part_stem(name).unwrap_or(name.trim_end_matches(".gguf"))
}

/// How well a path answers to a tag, from 0 for its whole name. Hugging Face finds its tags anywhere in a name.
fn fit(path: &str, tag: &str) -> Option<u8> {
    let [path, tag] = [path, tag].map(str::to_ascii_lowercase);
    if path.rsplit('/').next() == Some(&tag) || stem(&path) == tag {
        return Some(0);
    }
    let fit_at = |(at, _): (usize, &str)| {
        let (before, after) = (&path[..at], &path[at + tag.len()..]);
        let starts_word = !before.ends_with(|letter: char| letter.is_ascii_alphanumeric());
        let ends_word = !after.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
        let suffix = after.strip_prefix('_').and_then(|rest| rest.split(['_', '-', '.', '/']).next());
        // F16 is in BF16, and Q1_0 in TQ1_0.
        let is_longer_tag =
            before.ends_with(['b', 'i', 't']) || suffix.is_some_and(|suffix| SIZES.contains(&suffix));
        match () {
            () if starts_word && ends_word => Some(if stem(&path).ends_with(&tag) { 1 } else { 2 }),
            () => (!is_longer_tag && (ends_word || suffix.is_some())).then_some(3),
        }
    };
    path.match_indices(&tag).filter_map(fit_at).min()
}

/// Whether it is named as a draft head or an importance matrix is. A model made with a matrix also names its quantisation.
fn is_accessory(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let opens_with_draft =
        |part: &str| part.split(['-', '_', '.']).next().is_some_and(|word| DRAFTS.contains(&word));
    let is_quantisation = |word: &str| {
        let size = word.trim_start_matches(['b', 'i', 't']).strip_prefix(['q', 'f']);
        size.is_some_and(|size| size.starts_with(char::is_numeric))
    };
    let words = || path.split(['-', '_', '.', '/']);
    path.split('/').any(opens_with_draft)
        || (words().any(|word| word == "imatrix") && !words().any(is_quantisation))
}

/// Such a name is a model's as often as not, so it only comes last.
fn may_be_accessory(path: &str) -> bool {
    let is_telling =
        |word: &str| DRAFTS.iter().chain(&["eagle", "imatrix"]).any(|known| word.eq_ignore_ascii_case(known));
    path.split(['-', '_', '.', '/']).any(is_telling)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(paths: &str, tag: Option<&str>) -> Result<String, String> {
        let listing: Vec<_> =
            paths.split(' ').map(|path| Listed { path: path.into(), ..Listed::default() }).collect();
        Ok(tag.map_or(Wish::Any, Wish::Tag).models(&listing)?[0]
            .iter()
            .map(|file| file.path.clone())
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn a_tag_picks_its_gguf() {
        let files = "m-BF16.gguf mmproj-m-F16.gguf m-F16.gguf m.Q4_K.gguf m.q4_k_m.gguf README.md";
        assert_eq!(chosen(files, None).unwrap(), "m.q4_k_m.gguf");
        assert_eq!(chosen(files, Some("f16")).unwrap(), "m-F16.gguf");
        assert_eq!(chosen(files, Some("Q4_K")).unwrap(), "m.Q4_K.gguf");
        assert!(chosen(files, Some("Q8_0")).unwrap_err().contains("m-BF16.gguf"));
    }

    #[test]
    fn a_tag_may_have_several_words_or_lie_inside_one() {
        let files = "m-UD-Q4_K_XL.gguf m-UD-IQ2_M.gguf m-IQ2_M.gguf m.i1-Q6_K.gguf m-Q6_K_L.gguf m_q5_0_imat.gguf \
                     m7Q8_0.gguf m-BF16.gguf m-Q3_K_M.gguf m-MXFP4_MOE.gguf m-TQ1_0.gguf";
        let cases = "UD-Q4_K_XL:m-UD-Q4_K_XL Q4_K_XL:m-UD-Q4_K_XL IQ2_M:m-IQ2_M ud-iq2_m:m-UD-IQ2_M i1-Q6_K:m.i1-Q6_K \
                     Q6_K:m.i1-Q6_K Q5_0:m_q5_0_imat Q8_0:m7Q8_0 MXFP4:m-MXFP4_MOE m-BF16.gguf:m-BF16";
        for (tag, stem) in cases.split(' ').filter_map(|case| case.split_once(':')) {
            assert_eq!(chosen(files, Some(tag)), Ok(format!("{stem}.gguf")), "{tag}");
        }
        assert!(["F16", "Q3_K", "Q4_K", "Q1_0"].iter().all(|tag| chosen(files, Some(tag)).is_err()));
    }

    #[test]
    fn what_only_serves_a_model_is_passed_over() {
        let others = "imatrix_unsloth.gguf m.imatrix.gguf MTP/m-Q8_0.gguf eagle3-m-Q4_K_M.gguf mtp-m-Q8_0.gguf mmproj-Q8_0.gguf";
        for model in ["m-MTP-Q5_K_S.gguf", "m-IQ4_XS-imatrix.gguf"] {
            let files = format!("{others} {model}");
            assert_eq!(chosen(&files, None).unwrap(), model);
            assert!(chosen(&files, Some("Q8_0")).is_err());
        }
        assert_eq!(
            chosen("m-0.6B-draft-Q8_0.gguf m-32B-Instruct-Q8_0.gguf", Some("Q8_0")).unwrap(),
            "m-32B-Instruct-Q8_0.gguf"
        );
        assert_eq!(chosen("m-Q4_0_4_4.gguf m-imatrix-F16.gguf", Some("F16")).unwrap(), "m-imatrix-F16.gguf");
        assert_eq!(chosen("m-Q4_0_4_4.gguf m-Q8_0.gguf", None).unwrap(), "m-Q8_0.gguf");
        assert_eq!(chosen("Draft-1B-Q8_0.gguf", None).unwrap(), "Draft-1B-Q8_0.gguf");
    }

    #[test]
    fn every_part_of_a_split_gguf_is_taken() {
        let parts = "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf";
        let files = format!("m-Q4_0.gguf F16/m-00001-of-00002.gguf {parts}");
        assert_eq!(chosen(&files, Some("Q8_0")).unwrap(), parts);
    }

    #[test]
    fn only_what_is_needed_of_a_safetensors_repository_is_taken() {
        let files = "consolidated.safetensors model.safetensors pytorch_model.bin config.json m-Q4_0.gguf";
        assert_eq!(chosen(files, None).unwrap(), "config.json model.safetensors");
        assert!(chosen("pytorch_model.bin", None).unwrap_err().contains("no GGUF or safetensors"));
    }
}
