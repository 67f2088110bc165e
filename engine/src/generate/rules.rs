//! All that is compiled from a request's schemas. It is done before the engine sees the request, and once for its choices.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use serde_json::Value;

use super::{Contract, Request};
use crate::chat::Punctuation;
use crate::constrain::{Calls, Constraint, Lexicon, grammar, require_room, rest_of_call};
use crate::conversation::{Tool, ToolChoice};
use crate::error::Result;
use crate::tokenizer::Tokenizer;

pub(crate) struct Rules {
    source: Source,
    /// Answers take clones of the constraints, which share what they learn of the vocabulary.
    pub(super) constraint: Option<Constraint>,
    /// For the rest of each strict tool's call, where nothing else constrains it.
    pub(super) strict_calls: HashMap<String, Constraint>,
    pub(super) contract: Contract,
}

/// What the rules follow from.
#[derive(PartialEq)]
struct Source {
    group: Option<u64>,
    schema: Option<Value>,
    grammar: Option<String>,
    tools: Arc<[Tool]>,
    tool_choice: ToolChoice,
    parallel_tool_calls: bool,
    marker: String,
    after_thinking: bool,
}

impl Rules {
    pub(crate) fn tools(&self) -> Arc<[Tool]> {
        Arc::clone(&self.source.tools)
    }
}

/// Compiles a model's rules.
pub(crate) struct Rulebook {
    tokenizer: Arc<Tokenizer>,
    /// The first request that is constrained builds it.
    lexicon: OnceLock<Result<Lexicon>>,
    shared: Mutex<Shared>,
}

/// The rules of requests that have a group.
#[derive(Default)]
struct Shared {
    in_use: Vec<Weak<Rules>>,
    /// A choice may be answered before the next has been submitted.
    latest: Option<Arc<Rules>>,
}

impl Rulebook {
    pub(crate) fn new(tokenizer: Arc<Tokenizer>) -> Self {
        Self { tokenizer, lexicon: OnceLock::new(), shared: Mutex::default() }
    }

    /// Calls begin with `marker`.
    pub(crate) fn rules(&self, request: &Request, marker: &str, after_thinking: bool) -> Result<Arc<Rules>> {
        let source = Source {
            group: request.group,
            schema: request.schema.clone(),
            grammar: request.grammar.clone(),
            tools: request.offered_tools().into(),
            tool_choice: request.tool_choice.clone(),
            parallel_tool_calls: request.parallel_tool_calls,
            marker: marker.into(),
            after_thinking,
        };
        if request.group.is_none() {
            return self.compile(request, source).map(Arc::new);
        }
        let shared = || self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let in_use: Vec<_> = shared().in_use.iter().filter_map(Weak::upgrade).collect();
        if let Some(rules) = in_use.into_iter().find(|rules| rules.source == source) {
            return Ok(rules);
        }
        let rules = Arc::new(self.compile(request, source)?);
        let mut shared = shared();
        shared.latest = Some(Arc::clone(&rules));
        shared.in_use.retain(|rules| rules.strong_count() > 0);
        shared.in_use.push(Arc::downgrade(&rules));
        Ok(rules)
    }

    fn compile(&self, request: &Request, source: Source) -> Result<Rules> {
        let constraint = request.is_constrained().then(|| self.constraint(request, &source)).transpose()?;
        let strict = source.tools.iter().filter(|tool| tool.strict && constraint.is_none());
        let grammars: Vec<_> = strict.map(|tool| Ok((tool, rest_of_call(tool)?))).collect::<Result<_>>()?;
        require_room(grammars.iter().map(|(tool, _)| tool.parameters.to_string().len()).sum())?;
        let mut strict_calls = HashMap::new();
        for (tool, grammar) in grammars {
            // If it cannot be followed, the contract still checks the call.
            let rest = Constraint::new(self.lexicon()?, grammar).ok();
            strict_calls.extend(rest.map(|rest| (tool.name.clone(), rest)));
        }
        Ok(Rules { constraint, strict_calls, contract: Contract::of(request)?, source })
    }

    fn constraint(&self, request: &Request, source: &Source) -> Result<Constraint> {
        if let Some(gbnf) = &source.grammar {
            let opening = self.tokenizer.encode(Punctuation::of(&source.marker).before_words, true);
            return Constraint::of_gbnf(self.lexicon()?, gbnf, &opening, &self.tokenizer);
        }
        let offered = source.tools.iter();
        let (tools, several): (Vec<_>, _) = match &source.tool_choice {
            ToolChoice::Named(name) => (offered.filter(|tool| tool.name == *name).collect(), false),
            _ => (offered.collect(), source.parallel_tool_calls),
        };
        let calls = (!tools.is_empty()).then_some(Calls { tools, several });
        let schema = source.schema.as_ref().filter(|_| !request.must_call());
        let grammar = grammar(schema, calls, &source.marker, source.after_thinking, &self.tokenizer)?;
        Constraint::new(self.lexicon()?, grammar)
    }

    fn lexicon(&self) -> Result<&Lexicon> {
        self.lexicon.get_or_init(|| Lexicon::new(&self.tokenizer)).as_ref().map_err(Clone::clone)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::fixture;
    use crate::tokenizer::Vocabulary;

    #[test]
    fn the_choices_of_a_request_share_one_compilation() {
        let vocabulary = Vocabulary::open(&crate::Source::from(fixture("llama.gguf")).0).unwrap();
        let rulebook = Rulebook::new(Arc::new(Tokenizer::new(vocabulary).unwrap()));
        let rules = |group, kind: &str| {
            let request =
                Request { group: Some(group), schema: Some(json!({ "type": kind })), ..Request::text("a") };
            rulebook.rules(&request, "{", false).unwrap()
        };
        let first = rules(1, "object");
        assert!(!Arc::ptr_eq(&first, &rules(1, "array")) && !Arc::ptr_eq(&first, &rules(2, "object")));
        assert!(Arc::ptr_eq(&first, &rules(1, "object")));
        let ended = Arc::downgrade(&rules(3, "object"));
        assert!(Weak::ptr_eq(&ended, &Arc::downgrade(&rules(3, "object"))));
    }
}
