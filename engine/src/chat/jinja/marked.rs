//! Puts [marks](crate::chat::marks) on the control tokens in a template's source.

use minijinja::machinery::{self, Token};
use minijinja::syntax::SyntaxConfig;

use crate::chat::marks::Marks;

/// The methods and filters that look for their first argument, and do not write it.
const SEEKERS: &str = "split rsplit startswith endswith find rfind index count replace strip lstrip rstrip trim \
    partition rpartition removeprefix removesuffix startingwith endingwith get";

pub(super) fn marked(source: &str, syntax: SyntaxConfig, marks: &Marks<'_>) -> String {
    let tokens: Vec<_> = machinery::tokenize(source, false, syntax).map_while(Result::ok).collect();
    let mut result = String::new();
    let mut done = 0;
    for (index, (token, span)) in tokens.iter().enumerate() {
        let near = |offset: isize| tokens.get(index.checked_add_signed(offset)?).map(|(token, _)| token);
        let is_sought = || match (near(-2), near(-1), near(1), near(2)) {
            (Some(Token::Ident(name)), Some(Token::ParenOpen), ..)
                if SEEKERS.split(' ').any(|it| it == *name) =>
            {
                true
            }
            (_, Some(Token::Eq | Token::Ne), ..)
            | (_, _, Some(Token::Eq | Token::Ne | Token::Ident("in")), _) => true,
            (.., next, after) => {
                matches!((next, after), (Some(Token::Ident("not")), Some(Token::Ident("in"))))
            }
        };
        let literal = |text: &str| {
            let marked = Some(marks.on(text)).filter(|marked| marked != text && !is_sought())?;
            let quoted = format!("\"{}\"", marked.replace('\\', r"\\").replace('"', "\\\""));
            Some((span.start_offset as usize..span.end_offset as usize, quoted))
        };
        let replacement = match token {
            // Its span would include the white space that was trimmed off it.
            Token::TemplateData(text) => {
                let start = text.as_ptr().addr().wrapping_sub(source.as_ptr().addr());
                (start < source.len()).then(|| (start..start + text.len(), marks.on(text)))
            }
            Token::Str(text) => literal(text),
            Token::String(text) => literal(text),
            _ => None,
        };
        if let Some((place, text)) = replacement {
            result.extend([&source[done..place.start], &text]);
            done = place.end;
        }
    }
    result + &source[done..]
}
