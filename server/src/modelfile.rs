//! Modelfiles, read and written as Ollama does.

use serde_json::{Map, Value};

use crate::store::{Entry, Recipe, Turn};

const KEYWORDS: [&str; 11] = [
    "from",
    "adapter",
    "draft",
    "template",
    "system",
    "renderer",
    "parser",
    "parameter",
    "message",
    "license",
    "requires",
];
const INTEGERS: &str = "seed top_k repeat_last_n num_predict num_keep num_ctx num_batch num_gpu num_thread main_gpu draft_num_predict";
const FRACTIONS: &str = "temperature top_p min_p typical_p repeat_penalty presence_penalty frequency_penalty";
const RETIRED: &str =
    "mirostat mirostat_tau mirostat_eta penalize_newline low_vram f16_kv logits_all vocab_only use_mlock";
const FENCE: &str = "\"\"\"";

#[derive(Debug, thiserror::Error)]
pub enum ModelfileError {
    #[error("(line {0}): {1}")]
    Line(usize, String),
    #[error("no FROM line")]
    NoFrom,
}

#[derive(Debug, Default)]
pub struct Modelfile {
    pub from: Vec<String>,
    pub adapter: Option<String>,
    pub renderer: String,
    pub requires: String,
    pub recipe: Recipe,
    pub warnings: Vec<String>,
}

impl Modelfile {
    /// UTF-8, unless a byte-order mark says UTF-16.
    pub fn parse(bytes: &[u8]) -> Result<Self, ModelfileError> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let text: String = text.replace("\r\n", "\n").replace('\r', "\n").chars().filter(is_kept).collect();
        let mut lines = (1..).zip(text.split('\n'));
        if let Some((number, _)) = lines.clone().find(|(_, line)| is_malformed && line.contains('\u{fffd}')) {
            return Err(ModelfileError::Line(number, "this is not UTF-8; save the file as UTF-8".into()));
        }
        let mut modelfile = Self::default();
        while let Some((number, line)) = lines.next() {
            let line = line.trim_start();
            if !line.is_empty() && !line.starts_with('#') {
                let following = &mut lines.by_ref().map(|(_, line)| line);
                modelfile.instruct(line, following).map_err(|cause| ModelfileError::Line(number, cause))?;
            }
        }
        if modelfile.from.is_empty() { Err(ModelfileError::NoFrom) } else { Ok(modelfile) }
    }

    fn instruct(&mut self, line: &str, following: &mut dyn Iterator<Item = &str>) -> Result<(), String> {
        let (keyword, rest) = word(line);
        let keyword = keyword.to_ascii_lowercase();
        if !KEYWORDS.contains(&keyword.as_str()) {
            return Err(format!(
                "command must be one of {}",
                KEYWORDS.map(|known| format!("{known:?}")).join(", ")
            ));
        }
        let (name, rest) =
            if ["parameter", "message"].contains(&keyword.as_str()) { word(rest) } else { ("", rest) };
        if rest.is_empty() {
            return Err(format!("{} has no value", line.trim_end()));
        }
        let value = value(rest, following)?;
        match keyword.as_str() {
            "from" => self.from.push(value),
            "adapter" => self.adapter = Some(value),
            "template" => self.recipe.template = value,
            "system" => self.recipe.system = value,
            "renderer" => self.renderer = value,
            "requires" => self.requires = value,
            "license" => self.recipe.licenses.push(value),
            "parameter" if is_among(name, RETIRED) => {
                self.warnings.push(format!("parameter {name} is deprecated, and is skipped"))
            }
            "parameter" => set_parameter(&mut self.recipe.parameters, name, &value)?,
            "message" if is_among(name, "system user assistant") => {
                self.recipe.messages.push(Turn { role: name.into(), content: value });
            }
            "message" => return Err(r#"message role must be one of "system", "user", or "assistant""#.into()),
            "draft" => self.warnings.push("DRAFT is skipped, because Keel does not use draft models".into()),
            // Keel learns how to parse answers from the template.
            _ => {}
        }
        Ok(())
    }
}

/// Characters that do not print are dropped. Rust's debug escapes have the same idea of those as Go.
fn is_kept(character: &char) -> bool {
    match character {
        '\n' | '\t' | ' '..='~' => true,
        _ => format!("a{character}").escape_debug().count() == 2,
    }
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

fn word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A quoted value runs until a line ends with its quote. Only that outer pair is removed.
fn value(first: &str, following: &mut dyn Iterator<Item = &str>) -> Result<String, String> {
    let Some(quote) = [FENCE, "\""].into_iter().find(|quote| first.starts_with(quote)) else {
        return Ok(first.trim_end().into());
    };
    let mut text = first[quote.len()..].to_string();
    loop {
        if let Some(inner) = text.trim_end_matches([' ', '\t']).strip_suffix(quote) {
            return Ok(inner.into());
        }
        let unclosed =
            || format!("unexpected EOF: no line ends with the {quote} that would close this value");
        text.extend(["\n", following.next().ok_or_else(unclosed)?]);
    }
}

/// Gives a parameter its type. `stop` accumulates, and otherwise the last wins.
pub fn set_parameter(parameters: &mut Map<String, Value>, name: &str, text: &str) -> Result<(), String> {
    let (value, expected) = match name {
        "stop" => {
            let earlier = parameters.get(name).and_then(Value::as_array).into_iter().flatten().cloned();
            (Some(earlier.chain([text.into()]).collect()), "text")
        }
        "use_mmap" => {
            let flags = [("1 t true", true), ("0 f false", false)];
            (
                flags.iter().find(|flag| is_among(&text.to_lowercase(), flag.0)).map(|flag| flag.1.into()),
                "true or false",
            )
        }
        _ if is_among(name, INTEGERS) => (text.parse::<i64>().ok().map(Value::from), "a whole number"),
        _ if is_among(name, FRACTIONS) => {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            (
                number.map(|number| number.to_string().parse().unwrap_or(number.into())),
                "a number, such as 0.7",
            )
        }
        _ => return Err(format!("unknown parameter '{name}'")),
    };
    parameters
        .insert(name.into(), value.ok_or_else(|| format!("{name} is {text:?}, and must be {expected}"))?);
    Ok(())
}

/// Each parameter's name and value, with a pair for each item of a list.
pub fn each_parameter(parameters: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    parameters.iter().flat_map(|(name, value)| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .map(move |item| (name, item))
    })
}

/// A Modelfile that makes `entry` again.
pub fn write(Entry { name, weights, adapter, recipe, config, .. }: &Entry) -> String {
    let from = weights.as_ref().map_or(name.to_string(), |path| path.display().to_string());
    let mut text = format!("# To build on this model, replace the FROM line with:\n# FROM {name}\n\n");
    let mut line = |keyword: &str, value: &str| {
        let is_plain = !value.contains('\n') && value.trim() == value && !value.starts_with('"');
        let quote = if is_plain { "" } else { FENCE };
        if !value.is_empty() {
            text += &format!("{keyword} {quote}{value}{quote}\n");
        }
    };
    line("FROM", &from);
    adapter.iter().for_each(|path| line("ADAPTER", &path.to_string_lossy()));
    line("TEMPLATE", &recipe.template);
    line("SYSTEM", &recipe.system);
    line("RENDERER", &config.renderer);
    for (name, value) in each_parameter(&recipe.parameters) {
        line(&format!("PARAMETER {name}"), &value.as_str().map_or(value.to_string(), String::from));
    }
    recipe.licenses.iter().for_each(|license| line("LICENSE", license));
    recipe.messages.iter().for_each(|Turn { role, content }| line(&format!("MESSAGE {role}"), content));
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Modelfile, String> {
        Modelfile::parse(text.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn values_are_unquoted_as_ollama_unquotes_them() {
        let cases = [
            ("  plain # not a comment  ", "plain # not a comment"),
            ("\"say \"hi\"\"", "say \"hi\""),
            ("\"\"\"\n a\n\n# b \"\"\"  ", "\n a\n\n# b "),
            ("\"a\" b\nc\"", "a\" b\nc"),
            ("'a\\n'", "'a\\n'"),
            ("\"\"", ""),
            ("\"\"\"\"\"\"", ""),
            ("e\u{301}\u{a0}\u{200d}\u{7}歪", "e\u{301}歪"),
        ];
        for (written, meant) in cases {
            assert_eq!(parse(&format!("# c\nfrom x\n\tsYsTeM {written}\n")).unwrap().recipe.system, meant);
        }
    }

    #[test]
    fn parameters_are_typed() {
        let text = "FROM x\nPARAMETER stop <|a|>\nPARAMETER stop \" b\"\nPARAMETER top_k 1\nPARAMETER top_k 2\n\
            PARAMETER temperature 1.0\nPARAMETER top_p .5\nPARAMETER use_mmap False\nPARAMETER mirostat 2";
        let Modelfile { recipe, warnings, .. } = parse(text).unwrap();
        let expected =
            json!({ "stop": ["<|a|>", " b"], "top_k": 2, "temperature": 1, "top_p": 0.5, "use_mmap": false });
        assert_eq!((Value::from(recipe.parameters), warnings.len()), (expected, 1));
    }

    #[test]
    fn mistakes_have_their_line() {
        let cases = [
            ("SYSTEM a", "no FROM line"),
            ("FROM x\r\n\r\nFORM y", "(line 3): command must be one of"),
            ("FROM x\nMESSAGE User hi", "(line 2): message role"),
            ("FROM x\nSYSTEM \"\"\"a\nb", "(line 2): unexpected EOF"),
            ("FROM x\nPARAMETER Temperature 1", "unknown parameter 'Temperature'"),
            ("FROM x\nPARAMETER temperature 0,7", "must be a number"),
            ("FROM x\nPARAMETER top_k", "has no value"),
        ];
        for (text, words) in cases {
            assert!(parse(text).unwrap_err().contains(words), "{text}");
        }
        assert!(
            Modelfile::parse(b"FROM x\nSYSTEM caf\xe9")
                .unwrap_err()
                .to_string()
                .contains("(line 2): this is not UTF-8")
        );
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let parts = [
            "FROM",
            "PARAMETER",
            "MESSAGE",
            "SYSTEM",
            "stop",
            "user",
            " ",
            " ",
            "\n",
            "\r",
            "\"",
            FENCE,
            "#",
            "é",
            "\u{feff}",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let texts = (0..20_000)
            .map(|_| (0..random.usize(..16)).map(|_| parts[random.usize(..parts.len())]).collect::<String>());
        assert!(texts.filter(|text| parse(&format!("FROM x\n{text}")).is_ok()).count() > 1000);
    }
}
