use regex::Regex;

use crate::constrain::{Constraint, Lexicon};
use crate::error::Result;
use crate::testing::fixture;
use crate::tokenizer::{Tokenizer, Vocabulary};

struct Bench(Tokenizer, Lexicon);

impl Bench {
    fn new() -> Self {
        let vocabulary = Vocabulary::open(&crate::Source::from(fixture("llama.gguf")).0).unwrap();
        let tokenizer = Tokenizer::new(vocabulary).unwrap();
        let lexicon = Lexicon::new(&tokenizer).unwrap();
        Self(tokenizer, lexicon)
    }

    fn compile(&self, grammar: &str) -> Result<Constraint> {
        Constraint::of_gbnf(&self.1, grammar, &[], &self.0)
    }

    fn accepts(&self, constraint: &Constraint, text: &str) -> Result<bool> {
        let mut constraint = constraint.clone();
        for token in self.0.encode(text, true) {
            if !constraint.allowed()?.has(token) {
                return Ok(false);
            }
            constraint.take(token)?;
        }
        Ok(constraint.allowed()?.end)
    }
}

/// A random expression as GBNF, and as a regular expression.
fn expression(random: &mut fastrand::Rng, depth: usize) -> [String; 2] {
    let leaves = [
        ["\"a\"", "a"],
        ["\"ab\"", "(ab)"],
        ["\"\"", "()"],
        ["[b-é]", "[b-é]"],
        ["[^a]", "[^a]"],
        [".", "."],
    ];
    if depth == 0 {
        return leaves[random.usize(..leaves.len())].map(String::from);
    }
    let [one, other] = [(); 2].map(|()| expression(random, depth - 1));
    let count = ["*", "+", "?", "{2}", "{1,}", "{0,2}", ""][random.usize(..7)];
    let joints = if random.bool() { [" ", ""] } else { ["\n | ", "|"] };
    [0, 1].map(|form| format!("({}{}{}){count}", one[form], joints[form], other[form]))
}

#[test]
fn a_regular_grammar_accepts_what_its_regular_expression_does() {
    let (bench, mut random, mut accepted) = (Bench::new(), fastrand::Rng::with_seed(1), 0);
    for round in 0..150 {
        let [grammar, pattern] = expression(&mut random, 1 + round % 3);
        let constraint = bench.compile(&format!("root ::= {grammar}")).unwrap();
        let pattern = Regex::new(&format!("^{pattern}$")).unwrap();
        for _ in 0..20 {
            let text: String =
                (0..random.usize(..6)).map(|_| ['a', 'a', 'b', 'é', '歪'][random.usize(..5)]).collect();
            assert_eq!(
                bench.accepts(&constraint, &text).unwrap(),
                pattern.is_match(&text),
                "{grammar} on {text}"
            );
            accepted += usize::from(pattern.is_match(&text));
        }
    }
    assert!((500..2500).contains(&accepted), "{accepted}");
}

#[test]
fn rules_recurse_and_name_tokens_however_the_file_was_saved() {
    let bench = Bench::new();
    let nested = "# Brackets\nroot ::= item+ space\n\nitem ::=\n  \"(\" item* \")\" | # or\n  word\n  | <|im_start|>\n\
                  word ::= [a-z]+ \"s\"\nspace ::= | \"\\x20\" |\nunused ::= !<[0-9]>";
    for grammar in [nested.into(), format!("\u{feff}{}\r\n", nested.replace('\n', "\r\n"))] {
        let constraint = bench.compile(&grammar).unwrap();
        let deep = format!("{}{}", "(".repeat(300), ")".repeat(300));
        for text in ["(()(bosses))as ", "<|im_start|>()", &deep] {
            assert!(bench.accepts(&constraint, text).unwrap(), "{text}");
        }
        for text in ["", "(()", "())", "s", "()  ", "<|endoftext|>"] {
            assert!(!bench.accepts(&constraint, text).unwrap(), "{text}");
        }
    }
}

#[test]
fn a_long_answer_outlasts_what_is_forgotten() {
    let bench = Bench::new();
    let constraint = bench.compile("root ::= \"(\" [^)]{0,1500} \")\"").unwrap();
    let text = |length| format!("({})", &"the keel is long ".repeat(100)[..length]);
    assert_eq!([1500, 1501].map(|length| bench.accepts(&constraint, &text(length)).unwrap()), [true, false]);
}

#[test]
fn counts_that_overlap_and_long_chains_of_rules_are_followed() {
    let bench = Bench::new();
    let lines = bench.compile(r#"root ::= ([^\n\uD800-\uDFFF]{1,80} "\n"?){1,10}"#).unwrap();
    assert!(bench.accepts(&lines, &"The harbour master kept a log. ".repeat(5)).unwrap());
    let chain: String = (0..3000).map(|rule| format!("r{rule} ::= \"k{rule}\" | r{}\n", rule + 1)).collect();
    let chain = bench.compile(&format!("root ::= r0\n{chain}r3000 ::= \"z\"")).unwrap();
    assert!(bench.accepts(&chain, "k2999").unwrap());
}

#[test]
fn what_cannot_be_followed_is_refused_with_its_cause() {
    let bench = Bench::new();
    let deep = format!("root ::= {}", "(".repeat(100_000));
    let cases = [
        ("root ::= word", "\"word\" is not defined"),
        ("start ::= \"a\"", "\"root\" is not defined"),
        ("root ::= \"a\"\nnext = \"b\"", "line 2 needs a rule's name and ::="),
        ("root ::= \"a", "a closing quote"),
        ("root ::= (\"a\"", "needs )"),
        ("root ::= [\\d]", "an escape"),
        ("root ::= \"a\"{3,2}", "the smaller count first"),
        ("root ::= <not one token>", "one token"),
        ("root ::= \"a\"{99999999999999999999999}", "symbols"),
        ("root ::= \"=\" sum\nsum ::= \"1\" | (\"-\"? sum \"+1\")", "\"sum\" can begin with itself"),
        ("root ::= root", "allows no text"),
        (&deep, "nests"),
    ];
    for (grammar, cause) in cases {
        let error = bench.compile(grammar).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let ambiguous = bench.compile("root ::= \"~\" root \"1\" | \"~\" root \"2\" | \"\"").unwrap();
    assert!(bench.accepts(&ambiguous, &"~".repeat(60)).unwrap_err().to_string().contains("too many ways"));
}
