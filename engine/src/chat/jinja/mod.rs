//! A model's Jinja chat template, rendered as Hugging Face `transformers` renders it.

mod budget;
mod errors;
mod fuel;
mod instrument;
mod marked;
mod namespace;
mod to_json;

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use budget::Budget;
use errors::{failure, invalid};
use minijinja::machinery::{self, CodeGenerator, Token};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value, ValueKind, merge_maps};
use minijinja::{AutoEscape, Environment, context};
use regex::Regex;
use serde::Serialize;
use serde_json::Value as Json;
use to_json::{as_float, to_json};

use super::marks::Marks;
use crate::error::{Error, Result};
use crate::platform::on_deep_stack;

const NAME: &str = "chat";
const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// The compiler recurses on each term of a tag and on each `elif`, and counts neither.
const MAX_TERMS: usize = 2048;
const MAX_DATE_FORMAT_BYTES: usize = 256;

/// It is compiled when it is used, so a template that is faulty or slow costs nothing but its own chats.
pub(crate) struct ChatTemplate {
    source: String,
    /// The spellings of the special tokens, by their variables' names.
    tokens: BTreeMap<String, String>,
    /// A rendering holds this lock, so that the memory budget is for all requests together.
    turn: Mutex<()>,
}

impl ChatTemplate {
    /// `markers` are BOS and EOS.
    pub(crate) fn new(source: &str, markers: [String; 2]) -> Self {
        static GENERATION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").expect("the pattern is valid")
        });
        // Jinja2 reads every kind of line ending as a newline.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        // `generation` blocks only mark text for training. An `if` keeps their handling of white space.
        let source = GENERATION.replace_all(&source, |tag: &regex::Captures<'_>| {
            format!("{}{}{}", &tag[1], if tag.get(2).is_some() { "endif" } else { "if true" }, &tag[3])
        });
        let tokens = ["bos_token", "eos_token"].map(String::from).into_iter().zip(markers).collect();
        Self { source: source.into_owned(), tokens, turn: Mutex::default() }
    }

    /// Whether `source` renders the simplest of chats.
    pub(crate) fn try_out(source: &str) -> Result<()> {
        let template = Self::new(source, ["<s>".into(), "</s>".into()]);
        template.render(&serde_json::json!([{ "role": "user", "content": "Hello" }]), None).map(drop)
    }

    /// Adds the other special tokens, such as `pad_token`.
    pub(crate) fn with_tokens(mut self, mut tokens: BTreeMap<String, String>) -> Self {
        tokens.append(&mut self.tokens);
        Self { tokens, ..self }
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        self.source.contains(text)
    }

    /// The conversation as the model's text, ending where the assistant's next turn starts.
    pub(crate) fn render(&self, messages: &impl Serialize, tools: Option<&Json>) -> Result<String> {
        self.render_with(&serde_json::json!({ "messages": messages, "tools": tools }), &Marks::default())
    }

    pub(super) fn render_with(&self, variables: &Json, marks: &Marks<'_>) -> Result<String> {
        let _turn = self.turn.lock();
        on_deep_stack(|| self.run(variables, marks).map_err(failure)).map_err(Error::Template)?
    }

    fn run(&self, variables: &Json, marks: &Marks<'_>) -> Result<String, minijinja::Error> {
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
        require_limits(&self.source, syntax.clone())?;
        let marked = marks.are_made().then(|| marked::marked(&self.source, syntax.clone(), marks));
        let source = marked.as_ref().unwrap_or(&self.source);
        let mut generator = CodeGenerator::new(NAME, source);
        generator.compile_stmt(&machinery::parse(source, NAME, syntax)?);
        let (instructions, mut blocks) = generator.finish();
        for block in blocks.values_mut() {
            *block = instrument::instrumented(block)?;
        }
        let instructions = instrument::instrumented(&instructions)?;

        let variables = Value::from(Serde(variables));
        let tokens: BTreeMap<_, _> =
            self.tokens.iter().map(|(name, token)| (name, marks.on(token))).collect();
        let mut environment = environment();
        Budget::for_input(&variables)?.impose(&mut environment);
        let variables =
            merge_maps([Value::from(Serde(&tokens)), variables, context!(add_generation_prompt => true)]);
        let mut text = String::new();
        let mut output = machinery::make_string_output(&mut text);
        machinery::eval(&environment, &instructions, variables, &blocks, &mut output, AutoEscape::None)?;
        drop(output);
        if text.len() > MAX_OUTPUT_BYTES {
            Err(invalid(format!("it wrote over {MAX_OUTPUT_BYTES} bytes")))
        } else {
            Ok(text)
        }
    }
}

fn require_limits(source: &str, syntax: SyntaxConfig) -> Result<(), minijinja::Error> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(invalid(format!("it has over {MAX_SOURCE_BYTES} bytes")));
    }
    let (mut terms, mut branches) = (0, 0);
    // The parser reports a faulty token, with its line.
    for (token, _) in machinery::tokenize(source, false, syntax).map_while(Result::ok) {
        terms = if matches!(token, Token::VariableEnd | Token::BlockEnd) { 0 } else { terms + 1 };
        branches += usize::from(matches!(token, Token::Ident("elif")));
        if terms.max(branches) > MAX_TERMS {
            return Err(invalid(format!("it has over {MAX_TERMS} terms in a tag, or as many elif branches")));
        }
    }
    Ok(())
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_debug(false);
    environment.add_filter("tojson", to_json);
    environment.add_filter("string", |value: &Value| as_float(value).unwrap_or_else(|| value.to_string()));
    environment.set_formatter(|output, state, value| match as_float(value) {
        Some(text) => Ok(output.write_str(&text)?),
        None => minijinja::escape_formatter(output, state, value),
    });
    // In Python `None` cannot be looped over, and whatever has a length and items is a sequence.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined)
    });
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", |format: &str| match format.len() {
        ..=MAX_DATE_FORMAT_BYTES => jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid),
        _ => Err(invalid(format!("a date's format has over {MAX_DATE_FORMAT_BYTES} bytes"))),
    });
    namespace::install(&mut environment);
    environment
}
