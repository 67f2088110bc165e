//! Takes this module's place without the feature `grammars`. Its types have no values, since nothing can make one.

use serde_json::Value;

use crate::conversation::Tool;
use crate::error::{Error, Result, unbuilt};
use crate::tokenizer::Tokenizer;

fn refusal<T>() -> Result<T> {
    Err(Error::Invalid(unbuilt("schemas, grammars, and tools that are strict or required", "grammars")))
}

pub(crate) enum Lexicon {}

impl Lexicon {
    pub(crate) fn new(_: &Tokenizer) -> Result<Self> {
        refusal()
    }
}

pub(crate) struct Allowed {
    pub end: bool,
    constraint: Constraint,
}

impl Allowed {
    pub(crate) fn has(&self, _: u32) -> bool {
        match self.constraint {}
    }
}

#[derive(Clone)]
pub(crate) enum Constraint {}

impl Constraint {
    pub(crate) fn new(lexicon: &Lexicon, _: String) -> Result<Self> {
        match *lexicon {}
    }

    pub(crate) fn of_gbnf(lexicon: &Lexicon, _: &str, _: &[u32], _: &Tokenizer) -> Result<Self> {
        match *lexicon {}
    }

    pub(crate) fn allowed(&mut self) -> Result<Allowed> {
        match *self {}
    }

    pub(crate) fn take(&mut self, _: u32) -> Result<()> {
        match *self {}
    }

    pub(crate) fn take_text(&mut self, _: &str) -> Result<()> {
        match *self {}
    }

    pub(crate) fn is_complete(&self) -> bool {
        match *self {}
    }
}

pub(crate) enum Schema {}

impl Schema {
    pub(crate) fn new(_: &Value, _: String) -> Result<Self> {
        refusal()
    }

    pub(crate) fn check(&self, _: &Value) -> Result<()> {
        match *self {}
    }
}

pub(crate) struct Calls<'a> {
    pub tools: Vec<&'a Tool>,
    pub several: bool,
}

pub(crate) fn grammar(
    _: Option<&Value>,
    _: Option<Calls<'_>>,
    _: &str,
    _: bool,
    _: &Tokenizer,
) -> Result<String> {
    refusal()
}

pub(crate) fn rest_of_call(_: &Tool) -> Result<String> {
    refusal()
}

pub(crate) fn require_room(bytes: usize) -> Result<()> {
    if bytes == 0 { Ok(()) } else { refusal() }
}

pub(crate) fn title(tool: &Tool) -> String {
    tool.name.clone()
}
