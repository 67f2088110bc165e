//! Reads a Hugging Face folder's tokenizer, with the settings that other files hold for it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::from_json::{self, AddedToken};
use super::from_sentence_piece;
use super::token::Token;
use super::vocabulary::{Scheme, SpacePrefix, Vocabulary};
use crate::error::Problem;
use crate::format::hugging_face::{Folder, missing};
use crate::format::model_files::{TOKENIZER_JSON, TOKENIZER_MODEL, TOOL_TEMPLATE};

const GENERATION: &str = "generation_config.json";
const ENCODING: &str = "sentence_bert_config.json";
const TEMPLATE: &str = "chat_template.jinja";
const SETTINGS: &str = "tokenizer_config.json";

pub(super) fn read(folder: &Folder) -> Result<Vocabulary, Problem> {
    let optional = |name: &str| folder.json::<Value>(name).map(Option::unwrap_or_default);
    let settings = optional(SETTINGS)?;
    let named = optional("special_tokens_map.json")?;
    let mut vocabulary = match folder.json(TOKENIZER_JSON)? {
        Some(file) => from_json::read(&file).map_err(|problem| problem.in_file(TOKENIZER_JSON))?,
        None => sentence_piece(folder, &settings)?,
    };

    let special = |name: &str| {
        let spelling =
            [&settings[name], &named[name]].map(|token| token.as_str().or(token["content"].as_str()));
        let has_spelling =
            |token: &Token| Some(&token.spelling[..]) == spelling[0].or(spelling[1]).map(str::as_bytes);
        let spelled = vocabulary.tokens.iter().rposition(has_spelling).map(|id| id as u32);
        spelled.or_else(|| ids(&folder.config[format!("{name}_id")]).next())
    };
    let (bos, eos) = (special("bos_token").or(vocabulary.bos), special("eos_token").or(vocabulary.eos));
    (vocabulary.bos, vocabulary.eos) = (bos, eos);
    let framed = |flag: &str, default: Option<u32>, named: Option<u32>| match settings[flag].as_bool() {
        Some(adds) => default.or(named).filter(|_| adds),
        None => default,
    };
    vocabulary.opening = framed("add_bos_token", vocabulary.opening, bos);
    // Embedding models close their input by the tokenizer's template, whatever this flag says.
    vocabulary.closing = vocabulary.closing.or(framed("add_eos_token", None, eos));
    for (name, file) in [("config.json", &folder.config), (GENERATION, &optional(GENERATION)?)] {
        vocabulary.ends.extend(ids(&file["eos_token_id"]));
        for key in ["bos", "eos", "unk", "pad", "sep"].map(|token| format!("{token}_token_id")) {
            vocabulary.special_ids.extend(ids(&file[&key]).map(|id| (format!("{key} in {name}"), id.into())));
        }
    }
    let lowercases = matches!(&vocabulary.scheme, Scheme::Words(words) if words.lowercases);
    if optional(ENCODING)?["do_lower_case"] == true && !lowercases {
        return Err(
            Problem::unsupported("do_lower_case", "tokenizers that do their own lowering").in_file(ENCODING)
        );
    }
    vocabulary.template = template(folder)?;
    vocabulary.tool_template = tool_template(folder)?;
    let listed =
        [&named, &settings, &settings["extra_special_tokens"]].into_iter().filter_map(Value::as_object);
    for (name, token) in listed.flatten().filter(|(name, _)| name.ends_with("_token")) {
        let spelling = token.as_str().or(token["content"].as_str());
        vocabulary.named_tokens.extend(spelling.map(|spelling| (name.clone(), spelling.into())));
    }
    Ok(vocabulary)
}

/// One id, or a list of them.
fn ids(value: &Value) -> impl Iterator<Item = u32> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok())
}

/// Tokens added after training are listed beside `tokenizer.model`, in an older way and a newer.
fn sentence_piece(folder: &Folder, settings: &Value) -> Result<Vocabulary, Problem> {
    let file = folder.bytes(TOKENIZER_MODEL)?.ok_or_else(|| missing(TOKENIZER_JSON))?;
    let mut vocabulary =
        from_sentence_piece::read(&file).map_err(|problem| problem.in_file(TOKENIZER_MODEL))?;
    let older: BTreeMap<String, u64> = folder.json("added_tokens.json")?.unwrap_or_default();
    let older =
        older.into_iter().map(|(content, id)| Ok(AddedToken { id, content, ..AddedToken::default() }));
    let newer = settings["added_tokens_decoder"].as_object().into_iter().flatten().map(|(id, token)| {
        let parsed = id.parse().ok().zip(AddedToken::deserialize(token).ok());
        let damaged =
            || Problem::damaged("added_tokens_decoder is not a map of ids to tokens").in_file(SETTINGS);
        parsed.map(|(id, token)| AddedToken { id, ..token }).ok_or_else(damaged)
    });
    let added = older.chain(newer).collect::<Result<Vec<_>, _>>()?;
    let added: Vec<_> = added.iter().map(|token| token.placed(&vocabulary.scheme)).collect();
    from_json::place(&mut vocabulary.tokens, added)?;

    if let Scheme::Characters { prefix } = &mut vocabulary.scheme {
        if settings["add_prefix_space"] == false {
            *prefix = SpacePrefix::Never;
        } else if settings["legacy"] == false && *prefix == SpacePrefix::Always {
            *prefix = SpacePrefix::IfAbsentAtStart;
        }
    }
    Ok(vocabulary)
}

pub(super) fn template(folder: &Folder) -> Result<Option<String>, Problem> {
    folder
        .text(TEMPLATE)?
        .map_or_else(|| template_in_settings(folder, "default"), |template| Ok(Some(template)))
}

/// As in `transformers`, templates in files of their own replace all of those in the settings.
fn tool_template(folder: &Folder) -> Result<Option<String>, Problem> {
    match folder.text(TOOL_TEMPLATE)? {
        None if folder.text(TEMPLATE)?.is_none() => template_in_settings(folder, "tool_use"),
        template => Ok(template),
    }
}

fn template_in_settings(folder: &Folder, name: &str) -> Result<Option<String>, Problem> {
    for file in [SETTINGS, "chat_template.json"] {
        // One template, or a list of named ones.
        let setting = &folder.json::<Value>(file)?.unwrap_or_default()["chat_template"];
        let named = || setting.as_array()?.iter().find(|named| named["name"] == name)?["template"].as_str();
        if let Some(template) = setting.as_str().filter(|_| name == "default").or_else(named) {
            return Ok(Some(template.into()));
        }
    }
    Ok(None)
}
