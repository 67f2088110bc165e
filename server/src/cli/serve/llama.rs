//! Turns a llama-server command line into Keel's. Flags such as `-ngl` are beyond what clap can read.

use std::ffi::OsString;
use std::iter::Peekable;

use serde_json::{Map, Value, json};
use wildmatch::WildMatch;

use super::llama_tables::{
    BACKENDS, IDLE_SWITCHES, IDLE_TOGGLES, IDLE_VALUES, NUMBERS, REFUSED, RENAMED, SWITCHES,
};
use crate::api::Presets;
use crate::cli::text_file;

const MAX_PARALLEL: i64 = 64;
const TOGGLES: [(&str, Option<bool>); 7] = [
    ("on", Some(true)),
    ("true", Some(true)),
    ("1", Some(true)),
    ("off", Some(false)),
    ("false", Some(false)),
    ("0", Some(false)),
    ("auto", None),
];

#[derive(Default)]
pub(in crate::cli) struct Translation {
    /// What is left for clap.
    pub arguments: Vec<OsString>,
    pub presets: Presets,
    /// What is not done as it was asked.
    pub notices: Vec<String>,
    idle: Vec<String>,
}

/// One flag, and the arguments after it.
struct Flag<'a, Rest: Iterator> {
    name: String,
    /// What followed an `=`.
    joined: Option<String>,
    rest: &'a mut Peekable<Rest>,
}

impl<Rest: Iterator<Item = OsString>> Flag<'_, Rest> {
    fn is(&self, spellings: &str) -> bool {
        spellings.split(' ').any(|spelling| WildMatch::new(spelling).matches(&self.name))
    }

    fn text(&mut self) -> Result<String, String> {
        let value = self.joined.take().or_else(|| self.rest.next()?.into_string().ok());
        value.ok_or_else(|| format!("{} needs a value", self.name))
    }

    fn number(&mut self) -> Result<Value, String> {
        let text = self.text()?;
        let fraction = || text.parse().ok().and_then(serde_json::Number::from_f64).map(Value::from);
        text.parse::<i64>()
            .ok()
            .map(Value::from)
            .or_else(fraction)
            .ok_or_else(|| self.wrong(&text, "a number"))
    }

    /// None for a word or a negative number, which ask for the default.
    fn count(&mut self) -> Result<Option<i64>, String> {
        match self.text()?.as_str() {
            "auto" | "all" => Ok(None),
            text => Ok(Some(text.parse().map_err(|_| self.wrong(text, "a whole number"))?)
                .filter(|count| *count >= 0)),
        }
    }

    fn toggle(&mut self) -> Option<bool> {
        let meaning = |word: &str| TOGGLES.iter().find(|(known, _)| *known == word).map(|(_, is_on)| *is_on);
        let next =
            self.rest.next_if(|next| self.joined.is_none() && meaning(&next.to_string_lossy()).is_some());
        let word = self.joined.take().or(next.map(|word| word.to_string_lossy().into()));
        word.map_or(Some(true), |word| meaning(&word).flatten())
    }

    /// A flag whose name ends in `-file`, or is `-jf`, names a file with the text.
    fn contents(&mut self) -> Result<String, String> {
        let text = self.text()?;
        if self.is("*-file -jf") {
            text_file::read(text.as_ref()).map_err(|error| error.to_string())
        } else {
            Ok(text)
        }
    }

    fn object(&mut self) -> Result<Map<String, Value>, String> {
        serde_json::from_str(&self.contents()?)
            .map_err(|error| format!("{} takes a JSON object: {error}", self.name))
    }

    fn wrong(&self, value: &str, expected: &str) -> String {
        format!("{} is {value:?}, and must be {expected}", self.name)
    }
}

impl Translation {
    /// Only the arguments of `keel serve` change. An error is a mistake in the flags.
    pub(in crate::cli) fn of(arguments: impl Iterator<Item = OsString>) -> Result<Self, String> {
        let mut rest = arguments.peekable();
        let mut translation = Self { arguments: rest.by_ref().take(2).collect(), ..Self::default() };
        let is_serve =
            translation.arguments.get(1).is_some_and(|command| command == "serve" || command == "start");
        while let Some(argument) = rest.next_if(|argument| is_serve && argument != "--") {
            let text = argument.to_str().filter(|text| text.starts_with('-')).unwrap_or_default();
            let (name, joined) =
                text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
            let name = if name.starts_with("--") { name.replace('_', "-") } else { name.into() };
            let mut flag = Flag { name, joined, rest: &mut rest };
            if flag.name.is_empty() {
                translation.arguments.push(argument);
            } else if !(translation.placement(&mut flag)? || translation.preset(&mut flag)?) {
                let own = RENAMED.iter().find(|(_, spellings)| flag.is(spellings)).map(|(own, _)| *own);
                if own.is_some() || !translation.idle(&mut flag)? {
                    let own = own.unwrap_or(&flag.name);
                    translation
                        .arguments
                        .push(flag.joined.map_or(own.into(), |value| format!("{own}={value}")).into());
                }
            }
        }
        translation.arguments.extend(rest);
        translation.presets.check()?;
        if !translation.idle.is_empty() {
            translation
                .notices
                .push(format!("these flags have no effect in Keel: {}", translation.idle.join(" ")));
        }
        Ok(translation)
    }

    /// Each of these says whether the flag was of its kind.
    fn placement(&mut self, flag: &mut Flag<'_, impl Iterator<Item = OsString>>) -> Result<bool, String> {
        let (own, value) = if flag.is("-c --ctx-size") {
            ("--context", flag.count()?.filter(|count| *count > 0).map(|count| count.to_string()))
        } else if flag.is("-ngl --gpu-layers --n-gpu-layers") {
            ("--gpu-layers", flag.count()?.map(|count| count.to_string()))
        } else if flag.is("-np --parallel") {
            let count = flag.count()?.filter(|count| *count > 0);
            if count > Some(MAX_PARALLEL) {
                self.notices
                    .push(format!("Keel runs {MAX_PARALLEL} requests at once, and more wait their turn"));
            }
            ("--parallel", count.map(|count| count.min(MAX_PARALLEL).to_string()))
        } else if flag.is("-ctk --cache-type-k") {
            let asked = flag.text()?.to_lowercase();
            let nearest = match asked.as_str() {
                "f16" | "f32" | "bf16" => "f16",
                "q8_0" | "q4_0" | "q4_1" | "q5_0" | "q5_1" | "iq4_nl" => "q8_0",
                _ => return Err(flag.wrong(&asked, "a type such as f16 or q8_0")),
            };
            self.notices.extend(
                (asked != nearest).then(|| format!("Keel has no {asked} KV cache, and uses {nearest}")),
            );
            ("--kv-cache", Some(nearest.into()))
        } else if flag.is("-dev --device") {
            let list = flag.text()?;
            let is_llamas = |start: &&str| {
                list.strip_prefix(start).is_some_and(|rest| rest.starts_with(char::is_numeric))
            };
            if BACKENDS.iter().any(is_llamas) {
                self.notices.push(format!(
                    "Keel has no device {list}, and chooses its own; `keel doctor` lists them"
                ));
                return Ok(true);
            }
            ("--device", Some(if list == "none" { "cpu".into() } else { list }))
        } else if flag.is("--draft") {
            // In llama-server it is a count of tokens.
            let given = flag.text()?;
            let count = given.parse::<u32>().ok();
            self.presets.options.extend(count.map(|count| ("draft_num_predict".into(), count.into())));
            ("--draft", count.is_none().then_some(given))
        } else if flag.is("--chat-template") {
            let template = flag.text()?;
            let is_known = template == "chatml" || template.contains('{');
            self.notices.extend(
                (!is_known).then(|| format!("Keel has no template {template:?}, and uses the model's own")),
            );
            ("--chat-template", is_known.then_some(template))
        } else {
            return Ok(false);
        };
        self.arguments.extend(value.map(|value| format!("{own}={value}").into()));
        Ok(true)
    }

    fn preset(&mut self, flag: &mut Flag<'_, impl Iterator<Item = OsString>>) -> Result<bool, String> {
        let Presets { options, fields } = &mut self.presets;
        let add = |list: &mut Map<String, Value>, name: &str, items: Vec<Value>| {
            list.entry(name)
                .or_insert(json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|list| list.extend(items.clone()));
        };
        let mut variables = Map::new();
        if let Some((option, _)) = NUMBERS.iter().find(|(_, spellings)| flag.is(spellings)) {
            options.insert(option.to_string(), flag.number()?);
        } else if let Some((_, field, value)) = SWITCHES.iter().find(|(spelling, ..)| flag.is(spelling)) {
            fields.insert(field.to_string(), json!(value));
        } else if flag.is("--samplers") {
            options.insert("samplers".into(), flag.text()?.split(';').collect());
        } else if flag.is("--sampler-seq --sampling-seq") {
            options.insert("samplers".into(), flag.text()?.into());
        } else if flag.is("--dry-sequence-breaker") {
            let breaker = Some(flag.text()?.replace("\\n", "\n")).filter(|breaker| breaker != "none");
            add(options, "dry_sequence_breakers", breaker.into_iter().map(Value::from).collect());
        } else if flag.is("-r --reverse-prompt") {
            add(options, "stop", vec![flag.text()?.into()]);
        } else if flag.is("-l --logit-bias") {
            let text = flag.text()?;
            let pair = text.find(['+', '-']).map(|at| text.split_at(at));
            let pair = pair.and_then(|(id, bias)| {
                Some(json!([id.parse::<u32>().ok()?, bias.parse::<f64>().ok()?.clamp(-100.0, 100.0)]))
            });
            add(fields, "logit_bias", vec![pair.ok_or_else(|| flag.wrong(&text, "like 15043-1"))?]);
        } else if flag.is("--grammar --grammar-file") {
            fields.insert("grammar".into(), flag.contents()?.into());
        } else if flag.is("-j --json-schema -jf --json-schema-file") {
            fields.insert("json_schema".into(), flag.object()?.into());
        } else if flag.is("--embd-normalize") {
            fields.insert("embd_normalize".into(), flag.number()?);
        } else if flag.is("--chat-template-kwargs") {
            variables = flag.object()?;
        } else if flag.is("-rea --reasoning") {
            variables.extend(flag.toggle().map(|is_on| ("enable_thinking".into(), is_on.into())));
        } else if flag.is("--reasoning-effort") {
            let level = Some(flag.text()?).filter(|level| level != "default");
            variables.extend(level.map(|level| ("reasoning_effort".into(), level.into())));
        } else if flag.is("--reasoning-budget") {
            let budget = flag.count()?;
            variables.extend((budget == Some(0)).then(|| ("enable_thinking".into(), false.into())));
            fields.extend(budget.map(|budget| ("thinking_budget_tokens".into(), budget.into())));
        } else {
            return Ok(false);
        }
        for (name, value) in variables {
            fields.entry("chat_template_kwargs").or_insert(json!({}))[name] = value;
        }
        Ok(true)
    }

    fn idle(&mut self, flag: &mut Flag<'_, impl Iterator<Item = OsString>>) -> Result<bool, String> {
        if flag.is(IDLE_TOGGLES) {
            flag.toggle();
        } else if !flag.is(IDLE_SWITCHES) {
            if let Some((_, remedy)) = REFUSED.iter().find(|(spellings, _)| flag.is(spellings)) {
                return Err(format!("Keel cannot do what {} asks; {remedy}", flag.name));
            }
            if !flag.is(IDLE_VALUES) {
                return Ok(false);
            }
            flag.text()?;
        }
        if !self.idle.contains(&flag.name) {
            self.idle.push(flag.name.clone());
        }
        Ok(true)
    }
}
