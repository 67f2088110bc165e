//! A Modelfile's Go template, rendered as Ollama renders it.

mod capped;
mod chains;
mod tree;
mod values;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use capped::Capped;
use gotmpl::parse::{ListNode, Node, Parser};
use gotmpl::{TemplateError, Value};
use values::{list, map, text};
use web_time::Instant;

use super::dialect::marker_in;
use super::marks::Marks;
use super::{Conversation, Dialect};
use crate::conversation::{Message, Think};
use crate::error::{Error, Result, quoted};
use crate::platform::on_deep_stack;

const MAX_SOURCE_BYTES: usize = 1 << 20;
/// A step is a node or a term of a block that is run, or [`BYTES_A_STEP`] of text that are made.
const MAX_STEPS: u64 = 8_000_000;
const BYTES_A_STEP: usize = 8;
/// Steps differ in cost, since one may compare two long texts. Real templates take milliseconds.
const MAX_TIME: Duration = Duration::from_secs(10);
/// The parser recurses on each `else if`, and does not count how deep.
const MAX_ELSES: usize = 256;
/// The crate runs no block that lies deeper, the template itself being one.
const MAX_DEPTH: usize = 199;
const FUNCTIONS: &str = "and or not eq ne lt le gt ge len index slice print printf println html js urlquery \
    json currentDate yesterdayDate toTypeScriptType";
const WHOLE: &str = "keel.whole";
const LAST: &str = "keel.last";

#[derive(Debug)]
pub(crate) struct GoTemplate {
    /// The template's own definitions, then [`WHOLE`], and [`LAST`] for the turn that is to be answered.
    trees: Vec<(String, ListNode)>,
    takes_messages: bool,
    pub dialect: Dialect,
}

impl GoTemplate {
    pub(crate) fn parse(source: &str) -> Result<Self> {
        on_deep_stack(|| Self::read(source)).map_err(Error::Template)?
    }

    pub(super) fn plain() -> Self {
        Self::parse("{{ .Prompt }}").expect("the template is valid")
    }

    fn read(source: &str) -> Result<Self> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Error::Template(format!("it has over {MAX_SOURCE_BYTES} bytes")));
        }
        if source.matches("else").count() > MAX_ELSES {
            return Err(Error::Template(format!("it has over {MAX_ELSES} else branches")));
        }
        if source.contains("{%")
            && source.contains("%}")
            && !source.contains(".Prompt")
            && !source.contains(".Messages")
        {
            return Err(Error::Template(
                "it is Jinja, and TEMPLATE takes a Go template; leave TEMPLATE out to use the model's own Jinja".into(),
            ));
        }
        let parse = |source: &str| Parser::new(source, "{{", "}}").and_then(Parser::parse).map_err(failure);
        let (mut whole, defined) = parse(source)?;
        // The parser lets a block go unclosed, and stops at a stray `end`. Either keeps a last action from the top.
        let marked = parse(&format!("{source}\n{{{{0}}}}"))?.0;
        if !matches!(marked.nodes.last(), Some(Node::Action(last)) if last.pos.offset > source.len()) {
            return Err(Error::Template(
                "each if, range, with and define needs exactly one {{ end }}".into(),
            ));
        }
        let mut trees: Vec<_> = defined.into_iter().map(|it| (it.name.to_string(), it.body)).collect();
        let all = || trees.iter().map(|(_, tree)| tree).chain([&whole]);
        let is_unknown = |(name, _): &(&str, usize)| FUNCTIONS.split(' ').all(|known| known != *name);
        if let Some((name, line)) = all().flat_map(tree::functions).find(is_unknown) {
            return Err(Error::Template(format!("line {line}: function {} not defined", quoted(name))));
        }
        let mentions = |name| all().any(|tree| tree::mentions(tree, name));
        let shown = Dialect::of_family(source).unwrap_or_else(|| Dialect {
            thinking: all().find_map(tree::thinking_tags),
            calls: all().find_map(tree::call_marker).or_else(|| Some(marker_in(source).into())),
            ..Dialect::default()
        });
        let dialect = Dialect {
            calls: shown.calls.filter(|_| mentions("Tools")),
            infills: mentions("Suffix"),
            ..shown
        };
        let takes_messages = mentions("Messages");
        if !takes_messages && !mentions("Response") {
            tree::append_response(&mut whole);
        }
        let mut last = whole.clone();
        tree::cut_after_response(&mut last);
        trees.extend([(WHOLE.into(), whole), (LAST.into(), last)]);
        for (_, tree) in &mut trees {
            chains::flatten(tree);
            if tree::depth(tree) > MAX_DEPTH {
                return Err(Error::Template(format!(
                    "its blocks lie over {MAX_DEPTH} deep, counting each else if after one that declares a variable; \
                     declare variables before the first if"
                )));
            }
            tree::instrument(tree);
        }
        Ok(Self { trees, takes_messages, dialect })
    }

    pub(crate) fn render(&self, conversation: Conversation<'_>) -> Result<String> {
        self.render_marked(conversation, &Marks::default())
    }

    pub(super) fn render_marked(&self, conversation: Conversation<'_>, marks: &Marks<'_>) -> Result<String> {
        on_deep_stack(|| self.run(conversation, marks)).map_err(Error::Template)?
    }

    fn run(
        &self,
        Conversation { messages, tools, think }: Conversation<'_>,
        marks: &Marks<'_>,
    ) -> Result<String> {
        let mut run = Run::new(self, think, marks);
        let merged = merge(messages);
        if self.takes_messages {
            let systems = messages.iter().filter(|message| message.role == "system");
            let system = systems.map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n");
            let variables = [
                ("System", text(&system)),
                ("Messages", list(merged.iter().map(values::message))),
                ("Tools", list(tools.iter().map(values::tool))),
                ("Response", text("")),
            ];
            run.execute(WHOLE, variables)?;
            return Ok(run.output.text);
        }

        let variables = |turn: [&str; 3]| ["System", "Prompt", "Response"].into_iter().zip(turn.map(text));
        let mut turn = [""; 3];
        for message in &merged {
            let Some(place) = ["system", "user", "assistant"].iter().position(|role| *role == message.role)
            else {
                continue;
            };
            if turn[place + 1..].iter().any(|later| !later.is_empty()) {
                run.execute(WHOLE, variables(std::mem::take(&mut turn)))?;
            }
            turn[place] = &message.content;
        }
        run.execute(LAST, variables(turn))?;
        Ok(run.output.text)
    }

    pub(crate) fn render_infill(&self, prefix: &str, suffix: &str, marks: &Marks<'_>) -> Result<String> {
        let render = || {
            let mut run = Run::new(self, None, marks);
            run.execute(WHOLE, [("Prompt", text(prefix)), ("Suffix", text(suffix)), ("Response", text(""))])?;
            Ok(run.output.text)
        };
        on_deep_stack(render).map_err(Error::Template)?
    }
}

/// Joins neighbours of one role, and drops the thinking that clients send back inside earlier answers.
fn merge(messages: &[Message]) -> Vec<Message> {
    let last_question = messages.iter().rposition(|message| message.role == "user").unwrap_or(0);
    let mut merged: Vec<Message> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let mut message = message.clone();
        if message.role == "assistant"
            && index < last_question
            && message.content.trim_start().starts_with("<think>")
            && let Some((_, answer)) = message.content.split_once("</think>")
        {
            message.content = answer.trim_start().into();
        }
        match merged.last_mut() {
            Some(last) if last.role == message.role && last.role != "tool" => {
                last.content.extend(["\n\n", &message.content]);
                last.tool_calls.append(&mut message.tool_calls);
            }
            _ => merged.push(message),
        }
    }
    merged
}

/// One rendering, with its own budget of steps.
struct Run<'a> {
    template: gotmpl::Template,
    think: Option<&'a Think>,
    output: Capped,
}

impl<'a> Run<'a> {
    fn new(source: &GoTemplate, think: Option<&'a Think>, marks: &Marks<'_>) -> Self {
        let taken = Arc::new(AtomicU64::new(0));
        let started = Instant::now();
        let spend = move |steps: u64| match taken.fetch_add(steps, Ordering::Relaxed) + steps {
            _ if started.elapsed() > MAX_TIME => {
                Err(TemplateError::Exec(format!("it took over {MAX_TIME:?}")))
            }
            ..=MAX_STEPS => Ok(()),
            _ => Err(TemplateError::Exec(format!("it took over {MAX_STEPS} steps"))),
        };
        let spend_too = spend.clone();
        let weigh = move |value: Value| {
            let bytes = if let Value::String(text) = &value { text.len() } else { 0 };
            spend_too((bytes / BYTES_A_STEP) as u64).map(|()| value)
        };
        let weigh_too = weigh.clone();
        let first = |arguments: &[Value]| arguments.first().cloned().unwrap_or(Value::Nil);
        let date = |days_ago: i64| {
            let today = jiff::Zoned::now().date();
            Ok(text(&today.saturating_sub(jiff::Span::new().days(days_ago)).to_string()))
        };
        let template = gotmpl::Template::new("template")
            .func(tree::STEP, move |arguments| {
                spend(if let [Value::Int(nodes)] = arguments { nodes.unsigned_abs() } else { 1 })
                    .map(|()| text(""))
            })
            .func(tree::SHOW, move |arguments| weigh(values::shown(&first(arguments))))
            .func(tree::WEIGH, move |arguments| weigh_too(first(arguments)))
            .func("printf", bounded_printf)
            .func("json", move |arguments| Ok(text(&values::to_json(&first(arguments)))))
            .func("toTypeScriptType", move |arguments| Ok(text(&values::type_script_type(&first(arguments)))))
            .func("currentDate", move |_| date(0))
            .func("yesterdayDate", move |_| date(1));
        let add = |template: gotmpl::Template, (name, tree): &(String, ListNode)| {
            let mut tree = tree.clone();
            if marks.are_made() {
                tree::mark(&mut tree, marks);
            }
            template.add_parse_tree(name, tree)
        };
        Self { template: source.trees.iter().fold(template, add), think, output: Capped::default() }
    }

    fn execute(
        &mut self,
        tree: &str,
        variables: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> Result<()> {
        let thinking = [
            ("Think", Value::Bool(self.think.is_some_and(Think::is_on))),
            ("ThinkLevel", text(self.think.and_then(Think::level).unwrap_or_default())),
            ("IsThinkSet", Value::Bool(self.think.is_some())),
        ];
        let variables = map(variables.into_iter().chain(thinking));
        self.template
            .execute_template_fmt(&mut self.output, tree, &variables)
            .map_err(|error| self.output.explain(failure(error)))
    }
}

/// One call can repeat and pad its arguments, so the size of its result is judged before it is made.
fn bounded_printf(arguments: &[Value]) -> gotmpl::Result<Value> {
    const MAX_FIELD_WIDTH: usize = 2 << 16;
    let format = arguments.first().map(Value::to_string).unwrap_or_default();
    let is_padded = |verb: &&str| {
        verb.chars().take_while(|it| !it.is_alphabetic()).any(|it| it.is_numeric() || it == '*')
    };
    let padding = format.split('%').skip(1).filter(is_padded).count().saturating_mul(MAX_FIELD_WIDTH);
    let size = |argument: &Value| {
        let length = argument.to_string().len();
        // Each item of a list is padded.
        padding.saturating_mul(if let Value::List(_) = argument { length } else { 1 }).saturating_add(length)
    };
    let once = arguments.iter().skip(1).map(size).fold(0, usize::saturating_add);
    if once.saturating_mul(1 + format.matches('[').count()) > MAX_STEPS as usize * BYTES_A_STEP {
        return Err(TemplateError::Exec("printf would make too long a text".into()));
    }
    // The crate's own printf can be reached only through a template.
    let passed: String = (0..arguments.len()).map(|at| format!(" (index . {at})")).collect();
    gotmpl::execute(&format!("{{{{printf{passed}}}}}"), &list(arguments.iter().cloned()))
        .map(|made| text(&made))
}

fn failure(error: TemplateError) -> Error {
    Error::Template(error.to_string().chars().take(300).collect::<String>().replace(char::is_control, " "))
}
