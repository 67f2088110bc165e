//! A request that is ready for the engine, and handing its choices to that.

use std::sync::Arc;

use futures_util::future::pending;
use keel_engine::{Event, Input, Request, ToolChoice};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::unbounded_channel;

use super::Server;
use super::backlog::Writer;
use super::error::ApiError;
use super::lanes::Pace;
use super::memory::Account;
use super::tally::Tally;
use super::target::Held;

/// A grammar takes about this many times the bytes of its schema.
const GRAMMAR_FACTOR: usize = 100;
/// Prose makes no grammar, and is only copied along with its schema.
const PROSE_FACTOR: usize = 8;
/// The most that following a GBNF grammar takes, whatever the length of its text.
const GBNF_BYTES: usize = 8 << 20;
/// The engine refuses more before it compiles any.
const MAX_SCHEMA_BYTES: usize = 1 << 20;

pub(super) struct Prepared {
    pub request: Arc<Request>,
    /// If there are any, each takes the place of the request's own for its share of the choices.
    inputs: Arc<[Input]>,
    pub held: Arc<Held>,
    pace: Pace,
    pub account: Arc<Account>,
}

impl Prepared {
    /// Charges for the request's grammar. `pace` is that of its template.
    pub(super) fn new(
        request: Request,
        inputs: Vec<Input>,
        held: Held,
        pace: Pace,
        account: Arc<Account>,
    ) -> Result<Self, ApiError> {
        let is_constrained = request.schema.is_some()
            || matches!(request.tool_choice, ToolChoice::Required | ToolChoice::Named(_));
        let tools = request.tools.iter().filter(|tool| is_constrained || tool.strict);
        let schemas = request.schema.iter().chain(tools.map(|tool| &tool.parameters));
        let bytes: usize = schemas.clone().map(|schema| schema.to_string().len()).sum();
        let prose: usize = schemas.map(prose_bytes).sum();
        let charge = (bytes - prose).min(MAX_SCHEMA_BYTES) * GRAMMAR_FACTOR;
        account.charge(charge + prose.min(MAX_SCHEMA_BYTES) * PROSE_FACTOR)?;
        account.charge(if request.grammar.is_some() { GBNF_BYTES } else { 0 })?;
        let pace = if bytes > 0 || request.grammar.is_some() { Pace::Unknown } else { pace };
        Ok(Self { request: Arc::new(request), inputs: inputs.into(), held: Arc::new(held), pace, account })
    }

    /// The text that the model would be given, and its count of tokens.
    pub(super) async fn render(&self, server: &Server) -> Result<(String, usize), ApiError> {
        let held = Arc::clone(&self.held);
        let request = Arc::clone(&self.request);
        let render = move |_: &Account| Ok(keel_engine::tools::render(&held.lease.model, &request)?);
        let (text, tokens) = server.lanes.run_for(&self.account, self.pace, render).await?;
        Ok((text, tokens.len()))
    }

    /// Writes the events of every choice, until the last one, an error or a hang-up. A choice is prepared only when
    /// there is a place for it to run in, and it takes its own turn in its lane.
    pub(super) async fn run(self, server: Arc<Server>, choices: usize, mut tally: Tally, backlog: Writer) {
        let Self { request, inputs, held, pace, account } = self;
        let share = choices / inputs.len().max(1);
        let size = account.size();
        let choice_bytes = account.bytes();
        let max_places = choices.min(keel_engine::tools::max_running(&server.pool.defaults));
        let places =
            Semaphore::new(1 + (1..max_places).take_while(|_| account.charge(choice_bytes).is_ok()).count());
        let group = (choices > 1).then(|| fastrand::u64(..));
        let (from_engine, mut events) = unbounded_channel();
        let mut tickets = Vec::new();

        let submit = async {
            for (index, request) in std::iter::repeat_n(request, choices).enumerate() {
                let Ok(place) = places.acquire().await else { break };
                place.forget();
                let held = Arc::clone(&held);
                let account = Arc::clone(&account);
                let inputs = Arc::clone(&inputs);
                let sender = from_engine.clone();
                let submit = move || {
                    // A hang-up does not stop this, so it is charged for until it ends.
                    let _account = account;
                    let mut request = Arc::unwrap_or_clone(request);
                    if let Some(input) = inputs.get(index / share) {
                        request.input = input.clone();
                    }
                    request.group = group;
                    request.sampling.seed =
                        request.sampling.seed.map(|seed| seed.wrapping_add((index % share) as u64));
                    let sink = move |event: keel_engine::Result<Event>| {
                        drop(sender.send(event.map(|event| (index, event)).map_err(ApiError::from)));
                    };
                    Ok(held.lease.model.submit(request, sink)?)
                };
                match server.lanes.run(size, pace, submit).await {
                    Ok(ticket) => tickets.push(ticket),
                    Err(error) => {
                        drop(from_engine.send(Err(error)));
                        break;
                    }
                }
            }
            drop(from_engine);
            pending().await
        };
        let relay = async {
            while let Some(step) = events.recv().await {
                tally.note(step.as_ref().map(|(_, event)| event));
                if let Ok((_, Event::Done(_))) = step {
                    places.add_permits(1);
                }
                if !backlog.push(step) {
                    break;
                }
            }
        };
        tokio::select! { () = submit => {}, () = relay => {}, () = backlog.closed() => {} }
        drop((tickets, held));
    }
}

/// The length of a schema's descriptions, titles and comments.
fn prose_bytes(schema: &Value) -> usize {
    let in_field = |(key, value): (&String, &Value)| match (key.as_str(), value) {
        ("description" | "title" | "$comment", Value::String(prose)) => prose.len(),
        // The answer spells these values out, whatever their fields are called.
        ("const" | "enum", _) => 0,
        _ => prose_bytes(value),
    };
    match schema {
        Value::Object(fields) => fields.iter().map(in_field).sum(),
        Value::Array(items) => items.iter().map(prose_bytes).sum(),
        _ => 0,
    }
}
