//! SentencePiece's unigram model: of all the ways to cut a word into pieces, the one with the best sum of scores.

use super::charsmap::Charsmap;
use super::token::{Token, TokenKind};
use crate::error::Problem;

/// Each length up to the longest piece's is tried at each place.
const MAX_PIECE_BYTES: usize = 512;
/// How far a character that has no piece scores below the worst piece.
const UNKNOWN_PENALTY: f64 = 10.0;

pub(super) struct Unigram {
    pub charsmap: Charsmap,
    pub spaces: Spaces,
    /// Whether a text gets a space before it, unless it has one.
    pub adds_prefix: bool,
    longest_piece: usize,
    unknown_score: f64,
    /// Whether some piece has a space after its start, so that words cannot be cut apart first.
    joins_words: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spaces {
    Kept,
    /// A run becomes one.
    Collapsed,
    /// So too, and those at either end go.
    Trimmed,
}

/// The best way to a place in a word.
#[derive(Clone, Copy)]
struct Path {
    score: f64,
    /// Of its last piece.
    start: usize,
    id: Option<u32>,
}

impl Unigram {
    pub(super) fn new(
        tokens: &[Token],
        charsmap: Charsmap,
        spaces: Spaces,
        adds_prefix: bool,
    ) -> Result<Self, Problem> {
        let pieces = || tokens.iter().filter(|token| token.kind == TokenKind::Normal);
        let longest_piece = pieces().map(|token| token.spelling.len()).max().unwrap_or(0);
        if longest_piece > MAX_PIECE_BYTES {
            let what = format!("a unigram piece of {longest_piece} bytes");
            return Err(Problem::unsupported(what, format!("pieces of up to {MAX_PIECE_BYTES}")));
        }
        let has_inner_space =
            |token: &Token| token.spelling.windows(3).skip(1).any(|bytes| bytes == "▁".as_bytes());
        Ok(Self {
            charsmap,
            spaces,
            adds_prefix,
            longest_piece,
            unknown_score: f64::from(pieces().map(|token| token.score).fold(0.0, f32::min)) - UNKNOWN_PENALTY,
            joins_words: pieces().any(has_inner_space),
        })
    }

    /// Spaces become `▁`.
    pub(super) fn normalise(&self, text: &str) -> String {
        let mapped = self.charsmap.apply(text);
        let kept = if self.spaces == Spaces::Trimmed { mapped.trim_matches(' ') } else { &mapped };
        let mut normal = String::with_capacity(kept.len() + 3);
        normal.extend((self.adds_prefix && !kept.is_empty() && !kept.starts_with([' ', '▁'])).then_some('▁'));
        for character in kept.chars() {
            match character {
                ' ' if self.spaces != Spaces::Kept && normal.ends_with('▁') => {}
                ' ' => normal.push('▁'),
                _ => normal.push(character),
            }
        }
        normal
    }

    /// `piece` gives a spelling's id and score.
    pub(super) fn encode(
        &self,
        text: &str,
        piece: impl Fn(&str) -> Option<(u32, f32)>,
        unknown: Option<u32>,
        output: &mut Vec<u32>,
    ) {
        let borders = text.match_indices('▁').map(|(at, _)| at).filter(|at| *at > 0 && !self.joins_words);
        let mut paths = Vec::new();
        let mut start = 0;
        for end in borders.chain([text.len()]) {
            self.find_paths(&text[start..end], &piece, &mut paths);
            let steps = std::iter::successors(Some(end - start), |&at| Some(paths[at].start))
                .take_while(|at| *at > 0);
            let mut ids: Vec<Option<u32>> = steps.map(|at| paths[at].id).collect();
            ids.dedup_by(|one, other| one.is_none() && other.is_none());
            output.extend(ids.into_iter().rev().filter_map(|id| id.or(unknown)));
            start = end;
        }
    }

    /// Viterbi's algorithm. A tie goes to the longer last piece.
    fn find_paths(&self, word: &str, piece: &impl Fn(&str) -> Option<(u32, f32)>, paths: &mut Vec<Path>) {
        paths.clear();
        paths.resize(word.len() + 1, Path { score: f64::NEG_INFINITY, start: 0, id: None });
        paths[0].score = 0.0;
        for (start, first) in word.char_indices() {
            let ends = word[start..].char_indices().map(|(at, character)| start + at + character.len_utf8());
            for end in ends.take_while(|end| end - start <= self.longest_piece.max(first.len_utf8())) {
                let (id, score) = match piece(&word[start..end]) {
                    Some((id, score)) => (Some(id), f64::from(score)),
                    None if end == start + first.len_utf8() => (None, self.unknown_score),
                    None => continue,
                };
                let score = paths[start].score + score;
                // The second test is for scores that are not finite.
                if score > paths[end].score || paths[end].score == f64::NEG_INFINITY {
                    paths[end] = Path { score, start, id };
                }
            }
        }
    }
}
