//! How much a schema leaves open at one place in an answer. The work of each mask grows with that.

use std::collections::HashMap;
use std::collections::HashSet;

use serde_json::Value;

/// What one value may be.
#[derive(Clone, Copy, Default)]
pub(super) struct Breadth {
    /// The properties that may come next, in all of its alternatives together.
    pub keys: usize,
    /// The schemas that apply to it, each as often as it is referred to.
    pub schemas: usize,
}

impl Breadth {
    /// The most of each at any place. It recurses through references.
    pub(super) fn of(root: &Value) -> Self {
        let mut survey = Survey { root, known: HashMap::new() };
        let mut widest = Self::default();
        let mut unseen = vec![root];
        while let Some(value) = unseen.pop() {
            let here = survey.at(value);
            widest = Self { keys: widest.keys.max(here.keys), schemas: widest.schemas.max(here.schemas) };
            unseen.extend(value.as_array().into_iter().flatten());
            unseen.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
        }
        widest
    }
}

struct Survey<'a> {
    root: &'a Value,
    known: HashMap<*const Value, Breadth>,
}

impl Survey<'_> {
    fn at(&mut self, schema: &Value) -> Breadth {
        if !schema.is_object() {
            return Breadth::default();
        }
        if let Some(known) = self.known.get(&std::ptr::from_ref(schema)) {
            return *known;
        }
        // A reference back to it adds nothing.
        self.known.insert(schema, Breadth::default());
        let root = self.root;
        let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
        let listed =
            ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        let conditions = ["not", "if", "then", "else"].map(|key| &schema[key]);
        let mut breadth = Breadth { keys: open_keys(schema), schemas: 1 };
        for part in listed.chain(referred).chain(conditions) {
            let part = self.at(part);
            breadth.keys = breadth.keys.saturating_add(part.keys);
            breadth.schemas = breadth.schemas.saturating_add(part.schemas);
        }
        self.known.insert(schema, breadth);
        breadth
    }
}

/// Properties come in their order, so the choice is among a run of optional ones and the required one after it.
fn open_keys(schema: &Value) -> usize {
    let Some(properties) = schema["properties"].as_object() else { return 0 };
    let required: HashSet<_> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let names: Vec<_> = properties.keys().collect();
    names.split_inclusive(|name| required.contains(name.as_str())).map(<[_]>::len).max().unwrap_or(0)
}
