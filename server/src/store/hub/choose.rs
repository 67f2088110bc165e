//! Which of a repository's files a tag means, going by their names.

use keel_engine::tools::model_files::{self, Origin};

use super::listing::Listed;

/// For a repository of GGUF files, when the name has no tag.
const PREFERRED: [&str; 3] = ["Q4_K_M", "Q4_0", "Q8_0"];
/// A draft head's name or folder starts with one of these. A model's may have one further on, to say that it has the head too.
const DRAFTS: [&str; 7] = ["mtp", "eagle", "eagle3", "dflash", "dspark", "draft", "drafter"];
/// Any of these after a tag makes it another.
const SIZES: [&str; 9] = ["s", "m", "l", "xs", "xl", "xxs", "xxl", "nl", "k"];
/// A header is read of at most this many files.
const MAX_TRIED: usize = 4;

pub(super) fn is_promising(folder: &str, tag: Option<&str>) -> bool {
    let tags = tag.as_ref().map_or(&PREFERRED[..], std::slice::from_ref);
    model_files::is_module(folder) || tags.iter().any(|tag| fit(folder, tag).is_some())
}

/// The files of each model that may be meant, likeliest first: the safetensors, or GGUFs of the quantisation asked for.
pub(super) fn models<'a>(listing: &'a [Listed], tag: Option<&str>) -> Result<Vec<Vec<&'a Listed>>, String> {
    let paths: Vec<&str> = listing.iter().map(|file| file.path.as_str()).collect();
    if let Some(chosen) = model_files::safetensors_model(&paths, Origin::Repository).filter(|_| tag.is_none())
    {
        return Ok(vec![
            chosen.into_iter().filter_map(|path| listing.iter().find(|file| file.path == path)).collect(),
        ]);
    }
    let mut ggufs: Vec<&str> = paths.into_iter().filter(|path| model_files::is_gguf_model(path)).collect();
    ggufs.dedup_by(|later, earlier| model_files::are_one_gguf(later, earlier));
    let is_named_in_full = |path: &str| tag.is_some_and(|tag| fit(path, tag) == Some(0));
    if !ggufs.iter().all(|path| is_accessory(path)) {
        ggufs.retain(|path| !is_accessory(path) || is_named_in_full(path));
    }
    let rank = |path: &str| match tag {
        Some(tag) => fit(path, tag).map(|fit| (0, fit)),
        None => (0..)
            .zip(PREFERRED)
            .find_map(|(place, tag)| Some((place, fit(path, tag)?)))
            .or(Some((usize::MAX, 0))),
    };
    // The shortest name is the plainest: `Q4_K_M` means `m-Q4_K_M` before `m-UD-Q4_K_M`.
    let mut ranked: Vec<_> = ggufs.iter().filter_map(|path| Some((rank(path)?, *path))).collect();
    ranked.sort_by_key(|(rank, path)| (*rank, if rank.0 == usize::MAX { 0 } else { stem(path).len() }));
    let parts = |found| listing.iter().filter(|file| model_files::are_one_gguf(&file.path, found)).collect();
    match (tag, &ggufs[..]) {
        _ if !ranked.is_empty() => {
            Ok(ranked.into_iter().take(MAX_TRIED).map(|(_, path)| parts(path)).collect())
        }
        (None, _) => Err("the repository has no GGUF or safetensors weights".into()),
        (Some(_), []) => {
            Err("the repository has no GGUF files; leave the tag off to use its safetensors".into())
        }
        (Some(tag), _) => Err(format!("no file is named for {tag}; the repository has {ggufs:?}")),
    }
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
        word.trim_start_matches(['i', 't'])
            .strip_prefix('q')
            .is_some_and(|rest| rest.starts_with(char::is_numeric))
    };
    let words = || path.split(['-', '_', '.', '/']);
    path.split('/').any(opens_with_draft)
        || (words().any(|word| word == "imatrix") && !words().any(is_quantisation))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(paths: &str, tag: Option<&str>) -> Result<String, String> {
        let listing: Vec<_> =
            paths.split(' ').map(|path| Listed { path: path.into(), ..Listed::default() }).collect();
        Ok(models(&listing, tag)?[0].iter().map(|file| file.path.clone()).collect::<Vec<_>>().join(" "))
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
