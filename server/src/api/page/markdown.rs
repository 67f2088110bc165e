//! A model's text as HTML: CommonMark with tables, except where that would change what the model said.

use std::ops::Range;
use std::sync::LazyLock;

use ammonia::{Builder, UrlRelative};
use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Alignment, CowStr, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

use super::escapes::escaped;

/// Sanitising takes time for each open element, so tags below this depth are left out.
const MAX_DEPTH: usize = 32;
/// Each cell of a table looks back for its line's start, which must not take longer as the line grows.
const MAX_INDENT_BYTES: usize = 256;
/// Thai, which the scripts of East Asia follow.
const FIRST_UNSPACED: char = '\u{E00}';
const TAGS: &str =
    "p br hr h2 h3 h4 h5 h6 blockquote ul ol li pre code em strong del a span table thead tbody tr th td";
const SCHEMES: [&str; 3] = ["http", "https", "mailto"];

static SANITISER: LazyLock<Builder<'_>> = LazyLock::new(|| {
    let attributes = [
        ("a", "href"),
        ("li", "value"),
        ("ul", "class"),
        ("code", "class"),
        ("span", "class"),
        ("p", "class"),
        ("th", "class"),
        ("td", "class"),
    ];
    let mut builder = Builder::empty();
    builder.add_tags(TAGS.split(' ')).url_schemes(SCHEMES.into()).url_relative(UrlRelative::Deny);
    builder.set_tag_attribute_value("a", "target", "_blank");
    for (tag, attribute) in attributes {
        builder.add_tag_attributes(tag, [attribute]);
    }
    builder
});

pub(super) fn html(text: &str) -> String {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let text = &escaped(text, options);
    let parser = Parser::new_ext(text, options);
    let mut rewriter = Rewriter { source: text, ..Rewriter::default() };
    TextMergeWithOffset::new(parser.into_offset_iter())
        .for_each(|(event, range)| rewriter.push(event, range));
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, rewriter.events.into_iter());
    SANITISER.clean(&html).to_string()
}

#[derive(Default)]
struct Rewriter<'a> {
    source: &'a str,
    events: Vec<Event<'a>>,
    /// What ends each open tag.
    endings: Vec<Option<Event<'a>>>,
    /// How many open tags keep an address from becoming a link.
    unlinked: usize,
    /// The column at which the open block's text began.
    margin: Option<usize>,
    starts_line: bool,
    in_table_head: bool,
    in_cell: bool,
    alignments: Vec<Alignment>,
    cells: usize,
}

impl<'a> Rewriter<'a> {
    fn push(&mut self, event: Event<'a>, range: Range<usize>) {
        self.keep_indentation(&event, range.start);
        match event {
            Event::Start(tag) => {
                self.unlinked += usize::from(holds_no_links(tag.to_end()));
                let [start, end] = self.rewrite(tag, range);
                let is_shown = self.endings.len() < MAX_DEPTH || matches!(start, Event::Text(_));
                self.events.push(if is_shown { start } else { Event::Text(" ".into()) });
                self.endings.push(is_shown.then_some(end));
            }
            Event::End(tag) => {
                self.in_cell &= tag != TagEnd::TableCell;
                self.unlinked -= usize::from(holds_no_links(tag));
                self.events.extend(self.endings.pop().flatten());
            }
            // A cell has no other way to start a line.
            Event::InlineHtml(tag) if self.in_cell && ["<br>", "<br/>", "<br />"].contains(&&*tag) => {
                self.events.push(Event::HardBreak);
            }
            Event::Html(text) | Event::InlineHtml(text) => self.events.push(Event::Text(text)),
            // Poems and addresses have one line ending between their lines.
            Event::SoftBreak => self.events.push(Event::HardBreak),
            Event::Text(text) if self.unlinked == 0 => self.push_with_links(&text),
            event => self.events.push(event),
        }
    }

    /// What stands for a tag's start and for its end.
    fn rewrite(&mut self, tag: Tag<'a>, range: Range<usize>) -> [Event<'a>; 2] {
        let text = |text: String| Event::Text(text.into());
        let markup = |start: String, end: String| [start, end].map(|html| Event::InlineHtml(html.into()));
        match tag {
            Tag::Emphasis | Tag::Strong | Tag::Strikethrough => match self.literal_mark(&tag, range) {
                Some(mark) => [mark; 2].map(|mark| text(mark.into())),
                None => as_it_is(tag),
            },
            // An image is never loaded, and its link is there to be followed.
            Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. } => {
                let scheme = dest_url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
                let has_label = !self.source[range].starts_with("![]");
                match link_type {
                    _ if !has_label => [text(String::new()), text(dest_url.to_string())],
                    LinkType::Email => link(link_type, dest_url),
                    _ if scheme.is_some_and(|scheme| SCHEMES.contains(&&*scheme)) => {
                        link(link_type, dest_url)
                    }
                    LinkType::Autolink => [text("<".into()), text(">".into())],
                    _ => [text("[".into()), text(format!("]({dest_url})"))],
                }
            }
            Tag::HtmlBlock => markup("<p class=\"verbatim\">".into(), "</p>".into()),
            // A countdown keeps its numbers, and a sum or a diff its signs.
            Tag::Item => {
                match self.source[range].trim_start().split(['.', ')', ' ']).next().map(str::parse::<u32>) {
                    Some(Ok(number)) => markup(format!("<li value=\"{number}\">"), "</li>".into()),
                    _ => as_it_is(tag),
                }
            }
            Tag::List(None) if self.source[range.clone()].trim_start().starts_with('+') => {
                markup("<ul class=\"plus\">".into(), "</ul>".into())
            }
            // The page has its own first level.
            Tag::Heading { level, .. } => {
                let level = (level as usize + 1).min(6);
                markup(format!("<h{level}>"), format!("</h{level}>"))
            }
            // The parser aligns cells with a `style`, which the page's policy forbids.
            Tag::TableCell => {
                let name = if self.in_table_head { "th" } else { "td" };
                let class = match self.alignments.get(self.cells) {
                    Some(Alignment::Center) => " class=\"center\"",
                    Some(Alignment::Right) => " class=\"right\"",
                    _ => "",
                };
                (self.cells, self.in_cell) = (self.cells + 1, true);
                markup(format!("<{name}{class}>"), format!("</{name}>"))
            }
            Tag::TableHead | Tag::TableRow => {
                (self.in_table_head, self.cells) = (tag == Tag::TableHead, 0);
                as_it_is(tag)
            }
            Tag::Table(ref alignments) => {
                self.alignments.clone_from(alignments);
                as_it_is(tag)
            }
            tag => as_it_is(tag),
        }
    }

    /// The mark of a span that is arithmetic, a pattern, a name or a range, as in `2*3*4`, `a/*/b/*`, `__init__` and `5~10 or 20~30`.
    fn literal_mark(&self, tag: &Tag<'_>, range: Range<usize>) -> Option<&'a str> {
        let span = &self.source[range.clone()];
        let words = span.trim_start_matches('*');
        let before = &self.source[..range.start];
        let before = before.strip_suffix('*').unwrap_or(before);
        // Scripts without spaces have emphasis in mid-line.
        let follows_term = before.ends_with(|letter: char| {
            (letter.is_alphanumeric() && letter < FIRST_UNSPACED) || ")]".contains(letter)
        });
        let is_wildcard = words.starts_with(')') || (before.ends_with('/') && words.starts_with(['/', '.']));
        let is_name = || span.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let (is_literal, length) = match tag {
            Tag::Strikethrough => (!span.starts_with("~~"), 1),
            Tag::Strong if span.starts_with('_') => (is_name(), 2),
            Tag::Strong => (is_wildcard || (follows_term && !words.starts_with(char::is_uppercase)), 2),
            _ => (span.starts_with('*') && (follows_term || is_wildcard), 1),
        };
        span.get(..length).filter(|_| is_literal)
    }

    /// CommonMark drops the spaces before a paragraph's later lines, and with them the shape of code that has no fence.
    fn keep_indentation(&mut self, event: &Event<'_>, at: usize) {
        let is_inline = match event {
            Event::Start(tag) => is_inline(tag.to_end()),
            Event::End(tag) => is_inline(*tag),
            event => !matches!(event, Event::Rule | Event::Html(_)),
        };
        let starts_line =
            std::mem::replace(&mut self.starts_line, matches!(event, Event::SoftBreak | Event::HardBreak));
        if !is_inline {
            self.margin = None;
        } else if starts_line || self.margin.is_none() {
            let near = &self.source[self.source.floor_char_boundary(at.saturating_sub(MAX_INDENT_BYTES))..at];
            let before = near.rsplit(['\n', '\r']).next().unwrap_or_default();
            let before = before.strip_suffix('\\').unwrap_or(before);
            let column = width(before);
            let spaces = column.saturating_sub(*self.margin.get_or_insert(column));
            if spaces > 0 && before.ends_with([' ', '\t']) {
                self.events.push(Event::InlineHtml(
                    format!("<span class=\"verbatim\">{:spaces$}</span>", "").into(),
                ));
            }
        }
    }

    fn push_with_links(&mut self, text: &str) {
        for span in LinkFinder::new().kinds(&[LinkKind::Url]).spans(text) {
            let words = CowStr::from(span.as_str().to_string());
            if span.kind().is_some() && ["http://", "https://"].iter().any(|scheme| words.starts_with(scheme))
            {
                let [start, end] = link(LinkType::Autolink, words.clone());
                self.events.extend([start, Event::Text(words), end]);
            } else {
                self.events.push(Event::Text(words));
            }
        }
    }
}

fn as_it_is(tag: Tag<'_>) -> [Event<'_>; 2] {
    let end = tag.to_end();
    [Event::Start(tag), Event::End(end)]
}

fn link(link_type: LinkType, dest_url: CowStr<'_>) -> [Event<'_>; 2] {
    as_it_is(Tag::Link { link_type, dest_url, title: "".into(), id: "".into() })
}

fn holds_no_links(tag: TagEnd) -> bool {
    matches!(tag, TagEnd::Link | TagEnd::Image | TagEnd::CodeBlock)
}

fn is_inline(tag: TagEnd) -> bool {
    matches!(tag, TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::Link | TagEnd::Image)
}

fn width(text: &str) -> usize {
    text.chars().fold(0, |column, letter| if letter == '\t' { column / 4 * 4 + 4 } else { column + 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        html(text)
            .trim_end()
            .replace(" target=\"_blank\" rel=\"noopener noreferrer\"", "")
            .replace(">\n", ">")
    }

    #[test]
    fn marks_that_are_not_emphasis_stay() {
        for text in [
            "2*3*4",
            "2**3 + 4**2",
            "x*y + z*w",
            "(a+b)*c and d*(e)",
            "2***3***4",
            "2 * 3 * 4",
            "__init__.py",
            "snake_case_name",
            "5~10 or 20~30",
            "*args and **kwargs",
            "[here](/etc/passwd)",
            "a[i](x)",
        ] {
            assert_eq!(shown(text), format!("<p>{text}</p>"));
        }
        let marked = "<p><em>a</em> <strong>K</strong>eel (<em>b</em>) <strong>Two words</strong> <del>c</del> 中<strong>文</strong></p>";
        assert_eq!(shown("*a* **K**eel (*b*) __Two words__ ~~c~~ 中**文**"), marked);
    }

    #[test]
    fn formulas_paths_patterns_and_definitions_stay() {
        let lines = r"\(\pi r^2\) and \[ A = \{x\} \]
            $\mathbf{a}_{i} + \mathbf{b}_{j}$, $x^*$ and $y^*$
            C:\Users\me\.ssh or \\server\share\_a_
            COUNT(*) and then COUNT(*)
            src/*/test/*.py and a/**/b/**/c
            π*r*r, __FILE__ and __base64__
            [Answer]: 42";
        for text in lines.lines().map(str::trim) {
            assert_eq!(shown(text), format!("<p>{text}</p>"));
        }
        assert_eq!(shown("$$\nx\n=\n- y\n$$"), "<p>$$<br>x<br>=<br>- y<br>$$</p>");
        assert_eq!(shown("A[^1]\n\n[^1]: Book"), "<p>A[^1]</p><p>[^1]: Book</p>");
        assert_eq!(shown("[a][1]\n\n[1]: http://a.test"), "<p><a href=\"http://a.test\">a</a></p>");
        assert_eq!(
            shown(r"**$5** or **$6**, \*a\* `\(b_\)`"),
            r"<p><strong>$5</strong> or <strong>$6</strong>, *a* <code>\(b_\)</code></p>"
        );
        assert_eq!(shown("3. a\n2. b"), "<ol start=\"3\"><li value=\"3\">a</li><li value=\"2\">b</li></ol>");
    }

    #[test]
    fn no_cell_is_lost() {
        let body = |row: &str| {
            shown(&format!("a | b\n--|--\n{row}")).split("<tbody>").last().unwrap().replace("</td>", "")
        };
        let cases = [
            ("| `x || y` | or<br>else |", "<td><code>x || y</code><td>or<br>else"),
            ("| 1 | 2 | 3 | 4", "<td>1<td>2 | 3 | 4"),
            ("é | $|x|$ é", "<td>é<td>$|x|$ é"),
        ];
        for (row, cells) in cases {
            assert_eq!(body(row), format!("<tr>{cells}</tr></tbody></table>"));
        }
    }

    #[test]
    fn no_mixture_of_marks_loses_a_word() {
        let marks = r"* ** _ __ ~ ` ``` $ $$ \ \( \) [ ] ]: ( ) < > | - + 1. # ! é http://a.test/".split(' ');
        let pieces: Vec<_> = marks.chain([" ", " ", "\n", "\n", "\n\n", "\t", "\na|b\n-|-\n"]).collect();
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..5000 {
            let [before, after] =
                [(); 2].map(|()| (0..7).map(|_| *random.choice(&pieces).unwrap()).collect::<String>());
            let text = format!("{before} keel {after}");
            // A fence's own line names a language.
            assert!(html(&text).contains("keel") || before.contains("```"), "{text:?}");
        }
    }

    #[test]
    fn lines_and_indentation_stay() {
        let indent = |spaces| format!("<br><span class=\"verbatim\">{:spaces$}</span>", "");
        assert_eq!(
            shown("def f():\n    if x:\n\t\t*go*\nend"),
            format!("<p>def f():{}if x:{}<em>go</em><br>end</p>", indent(4), indent(8))
        );
        assert_eq!(
            shown("> 1. a\r\n>    b\r\n>      c"),
            format!("<blockquote><ol><li value=\"1\">a<br>b{}c</li></ol></blockquote>", indent(2))
        );
        assert_eq!(shown("    a\n      b"), "<pre><code>a\n  b</code></pre>");
        assert_eq!(shown("```c\n\ta *b* c\n```"), "<pre><code class=\"language-c\">\ta *b* c\n</code></pre>");
    }

    #[test]
    fn links_keep_their_whole_address() {
        let address = "https://example.test/Keel_(ship)/__main__?a_b=c_d";
        assert_eq!(shown(&format!("[a]({address})")), format!("<p><a href=\"{address}\">a</a></p>"));
        assert_eq!(
            shown(&format!("See {address}.")),
            format!("<p>See <a href=\"{address}\">{address}</a>.</p>")
        );
        assert_eq!(
            shown(&format!("![a]({address}) ![]({address})")),
            format!("<p><a href=\"{address}\">a</a> {address}</p>")
        );
    }

    #[test]
    fn markup_stays_text() {
        assert_eq!(shown("a Vec<T> <b onclick=x>"), "<p>a Vec&lt;T&gt; &lt;b onclick=x&gt;</p>");
        assert_eq!(
            shown("<script>\n  a\n</script>"),
            "<p class=\"verbatim\">&lt;script&gt;\n  a\n&lt;/script&gt;</p>"
        );
        assert_eq!(shown("[a](JavaScript:b) <std::io>"), "<p>[a](JavaScript:b) &lt;std::io&gt;</p>");
    }

    #[test]
    fn tables_are_aligned_by_class() {
        let table = "<table><thead><tr><th>a</th><th class=\"right\">b</th></tr></thead><tbody><tr><td><code>x|y</code></td>\
            <td class=\"right\">2</td></tr></tbody></table>";
        assert_eq!(shown("a | b\n--|--:\n`x\\|y` | 2"), table);
    }

    #[test]
    fn deep_nesting_is_flattened() {
        let written = html(&format!("{}deep", "> ".repeat(50_000)));
        assert_eq!((written.matches("<blockquote>").count(), written.contains("deep")), (MAX_DEPTH, true));
    }
}
