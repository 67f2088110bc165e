//! A prompt in the making, which keeps a format's own text apart from the request's.

use serde_json::Value;

use crate::chat::marks::Marks;
use crate::chat::python::dumps;

pub(super) struct Sheet<'a> {
    marks: &'a Marks<'a>,
    pub text: String,
}

impl<'a> Sheet<'a> {
    pub(super) fn new(marks: &'a Marks<'a>) -> Self {
        Self { marks, text: String::new() }
    }

    /// Only control tokens in this text are tokens. That it is static keeps a request's text out of it.
    pub(super) fn own(&mut self, text: &'static str) -> &mut Self {
        self.text += &self.marks.on(text);
        self
    }

    pub(super) fn own_if(&mut self, is_wanted: bool, text: &'static str) -> &mut Self {
        if is_wanted { self.own(text) } else { self }
    }

    /// The request's text, which stays text whatever it spells.
    pub(super) fn given(&mut self, text: &str) -> &mut Self {
        self.text += text;
        self
    }

    pub(super) fn json(&mut self, value: &Value) -> &mut Self {
        self.given(&dumps(value))
    }

    /// Text as it is, and any other value in JSON.
    pub(super) fn bare(&mut self, value: &Value) -> &mut Self {
        if let Some(text) = value.as_str() { self.given(text) } else { self.json(value) }
    }

    /// The same, but with Python's names for the constants.
    pub(super) fn pythonic(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.own("None"),
            Value::Bool(is_true) => self.own(if *is_true { "True" } else { "False" }),
            _ => self.bare(value),
        }
    }

    pub(super) fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        between: &'static str,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            write(self.own_if(index > 0, between), item);
        }
        self
    }
}
