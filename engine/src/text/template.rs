//! A model's Jinja chat template, rendered as Hugging Face `transformers` renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, Value, ValueKind};
use minijinja::{Environment, ErrorKind, context};
use regex::Regex;
use serde::Serialize;
use serde_json::Value as Json;

use super::capped::Capped;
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
    pub(crate) fn render(&self, messages: &impl Serialize, tools: Option<&Json>) -> Result<String> {
        self.render_with(&serde_json::json!({ "messages": messages, "tools": tools }))
    }

    pub(super) fn render_with(&self, variables: &Json) -> Result<String> {
        let template =
            self.environment.as_ref().map_err(Clone::clone)?.get_template(NAME).map_err(failure)?;
        let (variables, mut output) =
            (context!(add_generation_prompt => true, ..Value::from(Serde(variables))), Capped::default());
        template
            .render_captured_to(variables, &mut output)
            .map_err(|error| output.explain(failure(error)))?;
        Ok(output.text)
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
    let mut value = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(DEEPEST_INDENT));
    let separators = options.get::<Option<Vec<String>>>("separators")?.and_then(|pair| pair.try_into().ok());
    let [item, key] =
        separators.unwrap_or_else(|| [if indent.is_some() { "," } else { ", " }.into(), ": ".into()]);
    let mut json = String::new();
    Layout { indent, item, key }.write(&value, 0, &mut json);
    if options.get::<Option<bool>>("ensure_ascii")? != Some(true) {
        return Ok(json);
    }
    let escape =
        |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    Ok(json.encode_utf16().map(escape).collect())
}

struct Layout {
    indent: Option<usize>,
    /// What goes between items, and between a key and its value.
    item: String,
    key: String,
}

impl Layout {
    fn write(&self, value: &Json, depth: usize, output: &mut String) {
        let (brackets, items): (_, Vec<_>) = match value {
            Json::Array(items) if !items.is_empty() => {
                ("[]", items.iter().map(|item| (None, item)).collect())
            }
            Json::Object(map) if !map.is_empty() => {
                ("{}", map.iter().map(|(key, item)| (Some(key), item)).collect())
            }
            Json::Number(number) if number.is_f64() => {
                return *output += &float(number.as_f64().unwrap_or_default());
            }
            _ => return *output += &value.to_string(),
        };
        let line = |depth: usize| {
            self.indent.map_or(String::new(), |indent| format!("\n{}", " ".repeat(indent * depth)))
        };
        for (index, (key, item)) in items.into_iter().enumerate() {
            output.extend([if index == 0 { &brackets[..1] } else { &self.item }, &line(depth + 1)]);
            if let Some(key) = key {
                output.extend([&*Json::from(key.as_str()).to_string(), &self.key]);
            }
            self.write(item, depth + 1, output);
        }
        output.extend([&line(depth), &brackets[1..]]);
    }
}

fn as_float(value: &Value) -> Option<String> {
    (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok().map(float))?
}

/// Rust turns to an exponent where Python does, but gives it no sign and no leading zero.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}
