//! Random schemas, followed by random tokens. The checker here shares no code with the grammar.

use fastrand::Rng;
use serde_json::{Value, json};

use super::grammar::MAX_OPEN_KEYS;
use super::{Constraint, Lexicon, grammar};
use crate::format::Source;
use crate::testing::fixture;
use crate::tokenizer::{Tokenizer, Vocabulary};

fn tokenizer() -> Tokenizer {
    Tokenizer::new(Vocabulary::open(&Source::from(fixture("llama.gguf")).0).unwrap()).unwrap()
}

fn schema(random: &mut Rng, depth: usize) -> Value {
    let low = random.i64(-20..20);
    match random.usize(..if depth == 0 { 5 } else { 9 }) {
        0 => json!({ "type": "integer", "minimum": low, "maximum": low + random.i64(0..200) }),
        1 => json!({ "type": "string", "minLength": random.usize(..3), "maxLength": random.usize(3..9) }),
        2 => json!({ "type": ["boolean", "null", "string"] }),
        3 => json!({ "enum": ["a\"\n", low, "é", [null]] }),
        4 => json!({ "type": "number" }),
        5 => json!({ "type": "array", "items": schema(random, depth - 1), "minItems": random.usize(..2) }),
        6 => json!({ "anyOf": [schema(random, depth - 1), schema(random, depth - 1)] }),
        _ => {
            let properties = json!({ "a": schema(random, depth - 1), "\"}é": schema(random, depth - 1) });
            json!({ "type": "object", "properties": properties, "required": (["a", "\"}é"][..random.usize(..3)]) })
        }
    }
}

fn follows(value: &Value, schema: &Value) -> bool {
    let listed = |key: &str| schema[key].as_array().unwrap().iter();
    let within = |size: i64, low: &str, high: &str| {
        (schema[low].as_i64().unwrap()..=schema[high].as_i64().unwrap_or(i64::MAX)).contains(&size)
    };
    match (schema["type"].as_str(), value) {
        (None, _) if schema["enum"].is_array() => listed("enum").any(|choice| choice == value),
        (None, _) if schema["anyOf"].is_array() => listed("anyOf").any(|choice| follows(value, choice)),
        (None, Value::Null | Value::Bool(_) | Value::String(_)) | (Some("number"), Value::Number(_)) => true,
        (Some("integer"), Value::Number(number)) => number
            .as_f64()
            .is_some_and(|number| number.fract() == 0.0 && within(number as i64, "minimum", "maximum")),
        (Some("string"), Value::String(text)) => {
            within(text.chars().count() as i64, "minLength", "maxLength")
        }
        (Some("array"), Value::Array(items)) => {
            within(items.len() as i64, "minItems", "maxItems")
                && items.iter().all(|item| follows(item, &schema["items"]))
        }
        (Some("object"), Value::Object(fields)) => {
            listed("required").all(|name| fields.contains_key(name.as_str().unwrap()))
                && fields.iter().all(|(name, field)| {
                    schema["properties"].get(name).is_some_and(|inner| follows(field, inner))
                })
        }
        _ => false,
    }
}

fn write(mut constraint: Constraint, tokenizer: &Tokenizer, random: &mut Rng) -> crate::Result<Vec<u8>> {
    let mut text = Vec::new();
    for step in 0..300 {
        let allowed = constraint.allowed()?;
        let choices: Vec<u32> = (0..tokenizer.count() as u32).filter(|token| allowed.has(*token)).collect();
        // Chance alone seldom ends a string or a list.
        let closes = |token: &&u32| step > 40 && matches!(tokenizer.piece(**token), b"\"" | b"]" | b"}");
        let closer = choices.iter().find(closes).copied();
        let Some(token) = closer.or(random.choice(choices)).filter(|_| !allowed.end) else { break };
        constraint.take(token)?;
        text.extend(tokenizer.piece(token));
        if constraint.is_complete() {
            break;
        }
    }
    Ok(text)
}

#[test]
fn whatever_is_allowed_follows_the_schema() {
    let tokenizer = tokenizer();
    let mut random = Rng::with_seed(1);
    let lexicon = Lexicon::new(&tokenizer).unwrap();
    for _ in 0..400 {
        let schema = schema(&mut random, 2);
        let constraint =
            Constraint::new(&lexicon, grammar(Some(&schema), None, "{", false, &tokenizer).unwrap()).unwrap();
        let text = String::from_utf8(write(constraint, &tokenizer, &mut random).unwrap()).unwrap();
        match serde_json::from_str(&text) {
            Ok(value) => assert!(follows(&value, &schema), "{text} does not follow {schema}"),
            // JSON puts no bound on a number.
            Err(error) => assert!(error.to_string().starts_with("number out of range"), "{text}: {error}"),
        }
    }
}

#[test]
fn no_damage_to_a_schema_panics() {
    let keys = "type properties required items anyOf oneOf allOf enum const $ref $defs pattern format minimum multipleOf \
        maxLength minItems prefixItems additionalProperties patternProperties x-guidance";
    let values = json!([null, true, false, 0, -1, 1e300, 0.1, "", "#", "object", "date", "a+", [], [{}], ["a"], {}, { "a": false }]);
    let keys: Vec<_> = keys.split(' ').collect();
    let values = values.as_array().unwrap();
    let tokenizer = tokenizer();
    let mut random = Rng::with_seed(1);
    let mut written = 0;
    let lexicon = Lexicon::new(&tokenizer).unwrap();
    for _ in 0..1500 {
        let mut schema = schema(&mut random, 1);
        for _ in 0..random.usize(1..3) {
            schema[*random.choice(&keys).unwrap()] = random.choice(values).unwrap().clone();
        }
        let constraint = grammar(Some(&schema), None, "{", false, &tokenizer)
            .and_then(|rules| Constraint::new(&lexicon, rules));
        written +=
            usize::from(constraint.and_then(|constraint| write(constraint, &tokenizer, &mut random)).is_ok());
    }
    assert!((300..1400).contains(&written), "{written}");
}

#[test]
fn a_schema_of_many_optional_properties_is_followed_or_refused_at_once() {
    let tokenizer = tokenizer();
    let lexicon = Lexicon::new(&tokenizer).unwrap();
    let object = |count: usize| {
        let properties: Value =
            (0..count).map(|at| (format!("p{at}"), json!({ "type": "integer" }))).collect();
        json!({ "type": "object", "properties": properties })
    };
    let compile =
        |schema: &Value| Constraint::new(&lexicon, grammar(Some(schema), None, "{", false, &tokenizer)?);
    for count in [600, MAX_OPEN_KEYS] {
        let mut constraint = compile(&object(count)).unwrap();
        for token in tokenizer.encode(&format!("{{\"p0\": 1, \"p1\":23,\"p{}\": 4}}", count - 1), false) {
            assert!(constraint.allowed().unwrap().has(token));
            constraint.take(token).unwrap();
        }
        assert!(constraint.is_complete());
    }
    let halves = json!({ "anyOf": [object(MAX_OPEN_KEYS / 2), object(MAX_OPEN_KEYS / 2 + 1)] });
    for wide in [json!({ "items": object(MAX_OPEN_KEYS + 1) }), halves] {
        assert!(compile(&wide).err().unwrap().to_string().contains("properties come next"));
    }

    let twice = |at: usize| json!({ "anyOf": vec![json!({ "$ref": format!("#/$defs/{}", at + 1) }); 2] });
    let definitions: Value =
        (0..=40).map(|at| (at.to_string(), if at < 40 { twice(at) } else { json!({}) })).collect();
    let doubling = json!({ "$ref": "#/$defs/0", "$defs": definitions });
    assert!(compile(&doubling).err().unwrap().to_string().contains("schemas to one value"));
}
