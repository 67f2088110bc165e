//! Jinja's `namespace`, the one value that changes. Like Jinja2's, it cannot be looped over, so its size is no cost.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Kwargs, Object, ObjectRepr, Value};
use minijinja::{Environment, Error};

use super::errors::invalid;
use super::fuel::spend;

/// The test that stands for `{% set space.name = value %}`. No template can spell it.
pub(super) const ASSIGN: &str = "keel.assign";

#[derive(Default)]
struct Namespace(Mutex<HashMap<String, Value>>);

impl Namespace {
    fn fields(&self) -> MutexGuard<'_, HashMap<String, Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, name: &str, value: Value) -> Result<(), Error> {
        require_unchanging(&value).map(|()| drop(self.fields().insert(name.into(), value)))
    }
}

impl std::fmt::Debug for Namespace {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("<Namespace>")
    }
}

impl Object for Namespace {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.fields().get(name.as_str()?).cloned()
    }
}

/// A value that changes could come to hold itself, or a chain of any length.
pub(super) fn require_unchanging(value: &Value) -> Result<(), Error> {
    let changes = |object: &minijinja::value::DynObject| {
        object.is::<Namespace>() || object.type_name().ends_with("::Loop")
    };
    match value.as_object().is_some_and(changes) {
        true => Err(invalid("a namespace or a loop cannot be kept inside another value")),
        false => Ok(()),
    }
}

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.add_function("namespace", |state: &minijinja::State, first: Option<Value>, named: Kwargs| {
        let space = Namespace::default();
        for fields in first.into_iter().chain([Value::from(named)]) {
            for name in fields.try_iter()? {
                let text = name.as_str().ok_or_else(|| invalid("a namespace's fields must have names"))?;
                spend(state, 64 + text.len())?;
                space.set(text, fields.get_item(&name)?)?;
            }
        }
        Ok::<_, Error>(Value::from_object(space))
    });
    environment.add_test(ASSIGN, |value: Value, space: &Value, name: &str| {
        let space = space
            .downcast_object_ref::<Namespace>()
            .ok_or_else(|| invalid("only a namespace's fields can be set"))?;
        space.set(name, value).map(|()| true)
    });
}
