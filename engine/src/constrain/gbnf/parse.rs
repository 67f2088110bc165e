//! Reads a grammar's text.

use std::collections::HashMap;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::rules::{MAX_SYMBOLS, Rules, Symbol, failure};
use crate::error::{Error, Result, quoted};
use crate::tokenizer::Tokenizer;

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 128;

struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    tokenizer: &'a Tokenizer,
    rules: Rules,
    named: HashMap<&'a str, usize>,
}

/// The answer begins with the tokens of `opening`, and the rule `root` follows them.
pub(crate) fn parse(source: &str, opening: &[u32], tokenizer: &Tokenizer) -> Result<Rules> {
    if source.len() > MAX_BYTES {
        return Err(failure(format!("it has over {MAX_BYTES} bytes")));
    }
    let rest = source.trim_start_matches('\u{feff}');
    let mut parser = Parser { source, rest, tokenizer, rules: Rules::default(), named: HashMap::new() };
    let root = parser.rule_named("root");
    parser.skip_space(true);
    while !parser.rest.is_empty() {
        parser.definition()?;
    }
    let mut rules = parser.rules;
    if let Some((_, name)) = rules.names.iter().find(|(rule, _)| rules.starts[*rule].is_empty()) {
        return Err(failure(format!("the rule {} is not defined", quoted(name))));
    }
    let opening = opening.iter().map(|&token| rules.token_in(vec![token..=token], false));
    let whole = opening.chain([Symbol::Rule(root)]).collect();
    rules.root = rules.declare();
    rules.define(rules.root, vec![whole]);
    Ok(rules)
}

impl<'a> Parser<'a> {
    fn definition(&mut self) -> Result<()> {
        let name = self.take_while(is_in_name);
        self.skip_space(false);
        if name.is_empty() || !self.take("::=") {
            return Err(self.expected("a rule's name and ::="));
        }
        let (rule, alternatives) = (self.rule_named(name), self.alternatives(0)?);
        self.rules.define(rule, alternatives);
        self.skip_space(true);
        Ok(())
    }

    /// Outside brackets, a rule ends with its line, unless the next line starts with a bar.
    fn alternatives(&mut self, depth: usize) -> Result<Vec<Vec<Symbol>>> {
        let mut alternatives = Vec::new();
        loop {
            // Only the start of another rule tells an empty alternative from one that is on the next line.
            self.skip_space(true);
            let is_next_rule = self.rest.trim_start_matches(is_in_name).trim_start().starts_with("::=");
            alternatives.push(if is_next_rule { Vec::new() } else { self.sequence(depth)? });
            self.skip_space(true);
            if !self.take("|") {
                return Ok(alternatives);
            }
        }
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Symbol>> {
        let mut symbols = Vec::new();
        while let Some(mut item) = self.item(depth)? {
            self.skip_space(depth > 0);
            while let Some((least, most)) = self.repetition()? {
                self.require_room(most.unwrap_or(least))?;
                let once = self.rules.any_of(vec![item]);
                item = vec![self.rules.repeated(once, least, most)];
                self.skip_space(depth > 0);
            }
            symbols.extend(item);
            self.require_room(symbols.len())?;
        }
        match self.rest.chars().next() {
            None | Some('|' | '\n' | '\r') => Ok(symbols),
            Some(')') if depth > 0 => Ok(symbols),
            _ => Err(self.expected("a string, a range, a rule's name or the end of the line")),
        }
    }

    fn item(&mut self, depth: usize) -> Result<Option<Vec<Symbol>>> {
        let symbol = if self.take("\"") {
            let mut text = String::new();
            while !self.take("\"") {
                text.push(self.character()?);
            }
            return Ok(Some(text.bytes().map(|byte| Symbol::Byte(byte, byte)).collect()));
        } else if self.take("[") {
            self.class()?
        } else if self.take(".") {
            self.rules.character_in(&ClassUnicode::new([ClassUnicodeRange::new('\0', char::MAX)]))
        } else if self.take("(") {
            if depth == MAX_DEPTH {
                return Err(failure(format!("it nests more than {MAX_DEPTH} deep")));
            }
            let alternatives = self.alternatives(depth + 1)?;
            self.require(")")?;
            self.rules.any_of(alternatives)
        } else if self.rest.starts_with(['<', '!']) {
            self.token()?
        } else {
            match self.take_while(is_in_name) {
                "" => return Ok(None),
                name => Symbol::Rule(self.rule_named(name)),
            }
        };
        Ok(Some(vec![symbol]))
    }

    fn class(&mut self) -> Result<Symbol> {
        let is_negated = self.take("^");
        let mut ranges = Vec::new();
        while !self.take("]") {
            let first = self.character()?;
            let last = if !self.rest.starts_with("-]") && self.take("-") { self.character()? } else { first };
            ranges.extend((first <= last).then(|| ClassUnicodeRange::new(first, last)));
        }
        let mut class = ClassUnicode::new(ranges);
        if is_negated {
            class.negate();
        }
        Ok(self.rules.character_in(&class))
    }

    /// `<[7,9-12]>` or `<think>`, and after `!` any other.
    fn token(&mut self) -> Result<Symbol> {
        let is_negated = self.take("!");
        let end = self.rest.find('>').filter(|_| self.rest.starts_with('<'));
        let text = &self.rest[..=end.ok_or_else(|| self.expected("a token, such as <[7]>"))?];
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
        };
        let ranges = match text.strip_prefix("<[").and_then(|ids| ids.strip_suffix("]>")) {
            Some(ids) => ids.split(',').map(range).collect(),
            None => <[u32; 1]>::try_from(self.tokenizer.encode(text, true)).ok().map(|[id]| vec![id..=id]),
        };
        let ranges =
            ranges.ok_or_else(|| self.expected("one token of the model, or ids such as <[7,9-12]>"))?;
        self.take(text);
        Ok(self.rules.token_in(ranges, is_negated))
    }

    fn repetition(&mut self) -> Result<Option<(usize, Option<usize>)>> {
        let marks = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        if let Some((_, counts)) = marks.into_iter().find(|(mark, _)| self.take(mark)) {
            return Ok(Some(counts));
        }
        if !self.take("{") {
            return Ok(None);
        }
        let least = self.count().ok_or_else(|| self.expected("a count"))?;
        let most = if self.take(",") { self.count() } else { Some(least) };
        if most.is_some_and(|most| most < least) {
            return Err(self.expected("the smaller count first"));
        }
        self.require("}").map(|()| Some((least, most)))
    }

    fn count(&mut self) -> Option<usize> {
        self.skip_space(true);
        let digits = self.take_while(|letter| letter.is_ascii_digit());
        self.skip_space(true);
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
    }

    fn character(&mut self) -> Result<char> {
        let is_escaped = self.take("\\");
        let mut letters = self.rest.chars();
        let letter = letters.next().ok_or_else(|| self.expected("a closing quote or bracket"))?;
        let rest = letters.as_str();
        let coded = |digits: usize| {
            let code = u32::from_str_radix(rest.get(..digits)?, 16).ok()?;
            // No text has a surrogate, and the code point before them is unassigned.
            let code = if (0xd800..0xe000).contains(&code) { 0xd7ff } else { code };
            Some((char::from_u32(code)?, &rest[digits..]))
        };
        let read = match letter {
            _ if !is_escaped => Some((letter, rest)),
            'x' => coded(2),
            'u' => coded(4),
            'U' => coded(8),
            't' => Some(('\t', rest)),
            'r' => Some(('\r', rest)),
            'n' => Some(('\n', rest)),
            _ => letter.is_ascii_punctuation().then_some((letter, rest)),
        };
        let (letter, rest) = read.ok_or_else(|| self.expected(r"an escape such as \n, \x41 or \u00e9"))?;
        self.rest = rest;
        Ok(letter)
    }

    fn rule_named(&mut self, name: &'a str) -> usize {
        *self.named.entry(name).or_insert_with(|| {
            let rule = self.rules.declare();
            self.rules.names.push((rule, name.into()));
            rule
        })
    }

    /// Comments are space too.
    fn skip_space(&mut self, with_lines: bool) {
        loop {
            self.take_while(|letter| letter.is_whitespace() && (with_lines || !"\r\n".contains(letter)));
            if !self.take("#") {
                return;
            }
            self.take_while(|letter| !"\r\n".contains(letter));
        }
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, is_taken: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|letter| !is_taken(letter)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn require(&mut self, text: &str) -> Result<()> {
        if self.take(text) { Ok(()) } else { Err(self.expected(text)) }
    }

    fn require_room(&self, more: usize) -> Result<()> {
        match self.rules.symbols.len().saturating_add(more) {
            ..=MAX_SYMBOLS => Ok(()),
            _ => Err(failure(format!("it has over {MAX_SYMBOLS} symbols, with its repetitions written out"))),
        }
    }

    fn expected(&self, what: &str) -> Error {
        let line = 1 + self.source[..self.source.len() - self.rest.len()].matches('\n').count();
        failure(format!(
            "line {line} needs {what} before {}",
            quoted(self.rest.lines().next().unwrap_or_default())
        ))
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_".contains(letter)
}
