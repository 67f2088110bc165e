//! Bounds the time and the memory of one rendering.
//!
//! MiniJinja's fuel pays for steps, and for the bytes that most of them allocate. It does not see that a list which holds
//! another twice is twice as large to print or to compare. So every new value is weighed as if written out, and the few
//! steps that multiply their inputs pay before they run.

use std::time::Duration;

use minijinja::value::{Rest, Value, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State};
use minijinja_contrib::pycompat::unknown_method_callback;
use web_time::Instant;

use super::errors::invalid;
use super::fuel::{BYTES_A_STEP, spend};
use super::namespace::require_unchanging;

/// The test that weighs a value, and says whether it is a lazy sequence. No template can spell it.
pub(super) const WEIGH: &str = "keel.weigh";
/// The filter that applies the one named by its last argument.
pub(super) const APPLY: &str = "keel.apply";

const MIN_STEPS: usize = 1_000_000;
/// How often the input may be copied, and how many steps each of its values may take.
const COPIES: usize = 24;
const STEPS_A_VALUE: usize = 256;
const MAX_STEPS: usize = 12_000_000;
/// Steps differ in cost, since one may compare two large values. Real templates take milliseconds.
const MAX_TIME: Duration = Duration::from_secs(10);
/// A value may weigh this much more than twice the input.
const SPARE_BYTES: usize = 8 << 20;
const BYTES_A_VALUE: usize = 32;
const MAX_VALUE_DEPTH: usize = 256;
/// MiniJinja's additions to Jinja2, which no template for `transformers` can use.
const FOREIGN_FILTERS: [&str; 4] = ["chain", "zip", "split", "lines"];

/// The size of a value with nothing in it shared.
#[derive(Default)]
pub(super) struct Weight {
    pub bytes: usize,
    pub values: usize,
    pub depth: usize,
}

impl Weight {
    /// It gives up beyond `max_bytes` bytes.
    pub(super) fn of(value: &Value, max_bytes: usize) -> Result<Self, Error> {
        let mut weight = Self::default();
        weight.add(value, 0, max_bytes).map(|()| weight)
    }

    fn add(&mut self, value: &Value, depth: usize, max_bytes: usize) -> Result<(), Error> {
        self.bytes += BYTES_A_VALUE + value.as_str().map_or(0, str::len);
        self.values += 1;
        self.depth = self.depth.max(depth);
        if self.bytes > max_bytes || depth > MAX_VALUE_DEPTH {
            return Err(invalid(format!(
                "it makes a value of over {max_bytes} bytes or {MAX_VALUE_DEPTH} levels"
            )));
        }
        let Some(object) = value.as_object() else { return Ok(()) };
        let mut add =
            |inner: Value| require_unchanging(&inner).and_then(|()| self.add(&inner, depth + 1, max_bytes));
        match value.kind() {
            ValueKind::Map => object
                .try_iter_pairs()
                .into_iter()
                .flatten()
                .flat_map(<[Value; 2]>::from)
                .try_for_each(&mut add),
            _ => object.try_iter().into_iter().flatten().try_for_each(add),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Budget {
    steps: usize,
    /// The most that one value may weigh.
    max_bytes: usize,
    started: Instant,
}

impl Budget {
    pub(super) fn for_input(variables: &Value) -> Result<Self, Error> {
        let input = Weight::of(variables, usize::MAX)?;
        let steps =
            MIN_STEPS + input.bytes / BYTES_A_STEP * COPIES + input.values.saturating_mul(STEPS_A_VALUE);
        Ok(Self {
            steps: steps.min(MAX_STEPS),
            max_bytes: input.bytes.saturating_mul(2).saturating_add(SPARE_BYTES),
            started: Instant::now(),
        })
    }

    pub(super) fn impose(self, environment: &mut Environment<'_>) {
        environment.set_fuel(Some(self.steps as u64));
        FOREIGN_FILTERS.into_iter().for_each(|name| environment.remove_filter(name));
        environment.remove_global("debug");
        environment.add_test(WEIGH, move |state: &State, value: &Value| {
            self.weigh(state, std::slice::from_ref(value)).map(|_| value.kind() == ValueKind::Iterable)
        });
        environment.add_filter(APPLY, move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let arguments = arguments.into_values();
            let [first, others @ .., name] = &arguments[..] else {
                return Err(invalid("a filter has no value"));
            };
            // It may use its other arguments once for each item.
            let by_item = first.as_str().is_none()
                || name.as_str().is_some_and(|name| !["replace", "format", "default", "d"].contains(&name));
            let items = first.len().filter(|_| by_item).unwrap_or(1);
            let each = others.iter().try_fold(0, |sum, other| {
                Weight::of(other, self.max_bytes).map(|it| sum + it.bytes - BYTES_A_VALUE)
            })?;
            spend(state, items.saturating_mul(each))?;
            state.apply_filter(name.as_str().unwrap_or_default(), &arguments[..arguments.len() - 1])
        });
        environment.add_filter("trim", move |state: &mut State, value: &Value, characters: Option<Value>| {
            self.call_method(state, &value.to_string().into(), "strip", characters.as_slice())
        });
        environment.set_unknown_method_callback(move |state, value, name, arguments| {
            self.call_method(state, value, name, arguments)
        });
    }

    /// Pays for weighing `values`, and gives their size in bytes.
    fn weigh(self, state: &State, values: &[Value]) -> Result<usize, Error> {
        if self.started.elapsed() > MAX_TIME {
            return Err(invalid(format!("it took over {MAX_TIME:?}")));
        }
        values.iter().try_fold(0, |sum, value| {
            let weight = Weight::of(value, self.max_bytes)?;
            spend(state, weight.values * BYTES_A_VALUE / 2).map(|()| sum + weight.bytes)
        })
    }

    /// Python's methods of text, lists and maps.
    fn call_method(
        self,
        state: &mut State,
        value: &Value,
        name: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let text = value.as_str().unwrap_or_default();
        let first = arguments.first().and_then(Value::as_str);
        let cost = match (name, first) {
            ("strip" | "lstrip" | "rstrip", Some(characters)) => text.len().saturating_mul(characters.len()),
            ("split", Some(separator)) => text.matches(separator).count() * 2 * BYTES_A_VALUE,
            ("split" | "splitlines", None) => text.matches(char::is_whitespace).count() * 2 * BYTES_A_VALUE,
            ("join", _) => self.weigh(state, arguments)?,
            ("format", _) => {
                let fields =
                    || text.split('{').skip(1).map(|field| field.split('}').next().unwrap_or_default());
                let numbers = fields().flat_map(|field| field.split(|letter: char| !letter.is_ascii_digit()));
                let widths = numbers
                    .filter(|digits| !digits.is_empty())
                    .map(|digits| digits.parse().unwrap_or(usize::MAX));
                let filled = fields().count().saturating_mul(self.weigh(state, arguments)?);
                widths.fold(filled, |sum, width: usize| {
                    sum.saturating_add(width.saturating_mul(char::MAX.len_utf8()))
                })
            }
            _ => 0,
        };
        spend(state, cost).and_then(|()| unknown_method_callback(state, value, name, arguments))
    }
}
