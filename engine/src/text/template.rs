//! A model's Jinja chat template, rendered as Hugging Face `transformers` renders it.

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, Value};
use minijinja::{Environment, ErrorKind, context};
use regex::Regex;
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::error::{Error, Result};

const NAME: &str = "chat";
/// Far above what a real template needs for a long conversation, and about a second of work.
const MOST_STEPS: u64 = 20_000_000;

/// For models that have no template of their own.
const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

pub(crate) struct ChatTemplate {
    /// A template that does not compile still leaves the model usable for plain text.
    environment: Result<Environment<'static>>,
}

impl ChatTemplate {
    pub(crate) fn new(source: Option<&str>, [bos, eos]: [String; 2]) -> Self {
        let environment = compile(source.unwrap_or(CHATML)).map(|mut environment| {
            environment.add_global("bos_token", bos);
            environment.add_global("eos_token", eos);
            environment
        });
        Self { environment: environment.map_err(failure) }
    }

    /// The conversation as the model's text, ending where the assistant's next turn starts.
    pub(crate) fn render(
        &self,
        messages: &impl Serialize,
        tools: Option<&serde_json::Value>,
    ) -> Result<String> {
        let template =
            self.environment.as_ref().map_err(Clone::clone)?.get_template(NAME).map_err(failure)?;
        let variables =
            context!(messages => Serde(messages), tools => Serde(tools), add_generation_prompt => true);
        template.render(variables).map_err(failure)
    }
}

fn failure(error: minijinja::Error) -> Error {
    Error::Template(error.to_string().replace(char::is_control, " "))
}

fn compile(source: &str) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MOST_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(invalid)
    });

    // Jinja2 reads every kind of line ending as a newline.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    // `generation` blocks only mark text for training. An `if` keeps their handling of white space.
    let generation = Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").map_err(invalid)?;
    let source = generation.replace_all(&source, |tag: &regex::Captures<'_>| {
        format!("{}{}{}", &tag[1], if tag.get(2).is_some() { "endif" } else { "if true" }, &tag[3])
    });
    environment.add_template_owned(NAME, source.into_owned())?;
    Ok(environment)
}

fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`, which is what models were trained on: spaced, and with no HTML escapes.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    const DEEPEST_INDENT: usize = 16;
    let mut json = Vec::new();
    match options.get::<Option<usize>>("indent")? {
        Some(indent) => {
            let formatter =
                PrettyFormatter::with_indent(&[b' '; DEEPEST_INDENT][..indent.min(DEEPEST_INDENT)]);
            value.serialize(&mut Serializer::with_formatter(&mut json, formatter))
        }
        None => {
            let separators =
                options.get::<Option<Vec<String>>>("separators")?.and_then(|pair| pair.try_into().ok());
            let separators = Separators(separators.unwrap_or_else(|| [", ".into(), ": ".into()]));
            value.serialize(&mut Serializer::with_formatter(&mut json, separators))
        }
    }
    .map_err(invalid)?;
    let json = String::from_utf8(json).map_err(invalid)?;
    if options.get::<Option<bool>>("ensure_ascii")? != Some(true) {
        return Ok(json);
    }
    let escape =
        |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    Ok(json.encode_utf16().map(escape).collect())
}

/// What goes between items, and between a key and its value.
struct Separators([String; 2]);

impl Formatter for Separators {
    fn begin_array_value<W: io::Write + ?Sized>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        if first { Ok(()) } else { writer.write_all(self.0[0].as_bytes()) }
    }

    fn begin_object_key<W: io::Write + ?Sized>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(self.0[1].as_bytes())
    }
}
