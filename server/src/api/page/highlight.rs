//! Code as HTML, with a class on each part that has a colour.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use pulldown_cmark_escape::escape_html_body_text;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

/// The grammars' patterns backtrack, so the code stays plain from a longer line on, or after this long.
const MAX_LINE_BYTES: usize = 2048;
const PATIENCE: Duration = Duration::from_secs(5);

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);
/// TextMate's scopes, and the classes of `messages.css`.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let table = [
        ("comment", "comment"),
        ("string", "string markup.inserted"),
        ("constant", "constant variable.language"),
        ("keyword", "keyword storage entity.name.tag markup.deleted markup.heading"),
        ("name", "entity support variable.function"),
    ];
    let scopes = |(class, names): (_, &'static str)| {
        names.split(' ').filter_map(move |name| Some((Scope::new(name).ok()?, class)))
    };
    table.into_iter().flat_map(scopes).collect()
});

/// None for a language that has no grammar.
pub(super) fn html(code: &str, language: &str) -> Option<String> {
    // Models use these names, which are no grammar's name or extension.
    let token = match &*language.to_ascii_lowercase() {
        "shell" | "console" => "sh",
        "csharp" => "cs",
        "golang" => "go",
        "jsx" => "tsx",
        "jsonc" => "json",
        _ => language,
    };
    let mut parser = ParseState::new(SYNTAXES.find_syntax_by_token(token)?);
    let (mut stack, mut html, mut done) = (ScopeStack::new(), String::new(), 0);
    let started = Instant::now();
    let is_affordable = |line: &&str| line.len() <= MAX_LINE_BYTES && started.elapsed() < PATIENCE;
    for line in code.split_inclusive('\n').take_while(is_affordable) {
        for (text, change) in ScopeRegionIterator::new(&parser.parse_line(line, &SYNTAXES).ok()?, line) {
            stack.apply(change).ok()?;
            let class = class_of(&stack).filter(|_| !text.is_empty());
            html.extend(class.map(|class| format!("<span class=\"{class}\">")));
            escape_html_body_text(&mut html, text).ok()?;
            html.extend(class.map(|_| "</span>"));
        }
        done += line.len();
    }
    escape_html_body_text(&mut html, &code[done..]).ok()?;
    Some(html)
}

/// That of the innermost scope that has one.
fn class_of(stack: &ScopeStack) -> Option<&'static str> {
    let own = |scope: &Scope| CLASSES.iter().find(|(known, _)| known.is_prefix_of(*scope));
    stack.as_slice().iter().rev().find_map(own).map(|(_, class)| *class)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_keeps_its_text_and_gains_classes() {
        let written = html("return '<b>'  # done\n", "Python").unwrap();
        for part in ["\"keyword\">return<", "\"string\">&lt;b&gt;<", "\"comment\"> done"] {
            assert!(written.contains(part), "{written}");
        }
        for language in ["ts", "rust", "c++", "csharp", "shell", "toml", "yaml", "dockerfile", "sql", "wgsl"]
        {
            assert!(html("x\n", language).is_some(), "{language}");
        }
        assert_eq!(html("x", "no such language"), None);
    }

    #[test]
    fn a_very_long_line_stays_plain() {
        let line = "1<2;".repeat(1000);
        assert_eq!(html(&line, "js").unwrap(), line.replace('<', "&lt;"));
    }
}
