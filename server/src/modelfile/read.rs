//! Reads a Modelfile.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::store::{Recipe, Turn};

const KEYWORDS: [&str; 12] = [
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
    "json",
];
const INTEGERS: &str = "seed top_k repeat_last_n num_predict num_keep num_ctx num_batch num_gpu num_thread main_gpu draft_num_predict";
const FRACTIONS: &str = "temperature top_p min_p typical_p repeat_penalty presence_penalty frequency_penalty";
const RETIRED: &str =
    "mirostat mirostat_tau mirostat_eta penalize_newline low_vram f16_kv logits_all vocab_only use_mlock";
pub(super) const FENCE: &str = "\"\"\"";

#[derive(Debug, thiserror::Error)]
pub enum ModelfileError {
    #[error("(line {0}): {1}")]
    Line(usize, String),
    #[error("no FROM line")]
    NoFrom,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Modelfile {
    pub from: Vec<String>,
    pub adapter: Option<String>,
    pub draft: Option<String>,
    pub renderer: String,
    pub parser: String,
    pub requires: String,
    pub recipe: Recipe,
    pub warnings: Vec<String>,
}

/// A `JSON` line, for values that no quotes can hold. Each field does what the instruction of its name does.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Exact {
    from: Option<String>,
    adapter: Option<String>,
    draft: Option<String>,
    template: Option<String>,
    system: Option<String>,
    renderer: Option<String>,
    parser: Option<String>,
    requires: Option<String>,
    license: Option<String>,
    parameters: Map<String, Value>,
    message: Option<Turn>,
}

impl Modelfile {
    /// UTF-8, unless a byte-order mark says UTF-16.
    pub fn parse(bytes: &[u8]) -> Result<Self, ModelfileError> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let modelfile = Self::read(&text, is_malformed)?;
        if modelfile.from.is_empty() { Err(ModelfileError::NoFrom) } else { Ok(modelfile) }
    }

    pub(super) fn read(text: &str, is_malformed: bool) -> Result<Self, ModelfileError> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut lines = (1..).zip(text.split('\n'));
        // UTF-16 without its mark is full of NULs.
        let is_misread = |line: &str| line.contains('\0') || (is_malformed && line.contains('\u{fffd}'));
        if let Some((number, _)) = lines.clone().find(|(_, line)| is_misread(line)) {
            return Err(ModelfileError::Line(number, "this is not UTF-8; save the file as UTF-8".into()));
        }
        let mut modelfile = Self::default();
        while let Some((number, line)) = lines.next() {
            let line = line.trim_start_matches(is_unseen);
            if !line.is_empty() && !line.starts_with('#') {
                let following = &mut lines.by_ref().map(|(_, line)| line);
                modelfile.instruct(line, following).map_err(|cause| ModelfileError::Line(number, cause))?;
            }
        }
        Ok(modelfile)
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
        if rest.chars().all(is_padding) {
            return Err(format!("{} has no value", line.trim_end()));
        }
        if keyword == "json" {
            let exact = serde_json::from_str(rest.trim_matches(is_unseen));
            return self
                .take(exact.map_err(|error| format!("JSON must be one object of instructions: {error}"))?);
        }
        let is_text =
            ["template", "system", "license", "message"].contains(&keyword.as_str()) || name == "stop";
        let value = value(rest, if is_text { is_padding } else { is_unseen }, following)?;
        self.set(&keyword, name, value)
    }

    fn take(&mut self, exact: Exact) -> Result<(), String> {
        let Exact {
            from,
            adapter,
            draft,
            template,
            system,
            renderer,
            parser,
            requires,
            license,
            parameters,
            message,
        } = exact;
        self.recipe.parameters.extend(parameters);
        self.recipe.messages.extend(message);
        let texts = [
            ("from", from),
            ("adapter", adapter),
            ("draft", draft),
            ("template", template),
            ("system", system),
            ("renderer", renderer),
            ("parser", parser),
            ("requires", requires),
            ("license", license),
        ];
        texts
            .into_iter()
            .try_for_each(|(keyword, text)| text.map_or(Ok(()), |text| self.set(keyword, "", text)))
    }

    pub(super) fn set(&mut self, keyword: &str, name: &str, value: String) -> Result<(), String> {
        match keyword {
            "from" => self.from.push(value),
            "adapter" => self.adapter = Some(value),
            "draft" => self.draft = Some(value),
            "template" => self.recipe.template = value,
            "system" => self.recipe.system = value,
            "renderer" => self.renderer = value,
            "parser" => self.parser = value,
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
            _ => {}
        }
        Ok(())
    }
}

/// Space, and whatever does not print. Rust's debug escapes have the same idea of that as Go.
fn is_unseen(character: char) -> bool {
    !character.is_ascii_graphic()
        && (character.is_whitespace() || format!("a{character}").escape_debug().count() > 2)
}

/// What is dropped around a text without quotes. Joiners and marks of direction can end a word, so they stay.
fn is_padding(character: char) -> bool {
    character.is_whitespace() || character.is_control() || ['\u{200b}', '\u{feff}'].contains(&character)
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

fn word(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(is_unseen);
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word.trim_end_matches(is_unseen), rest)
}

/// A quoted value runs until a line ends with its quote. Only that outer pair is removed.
fn value(
    first: &str,
    is_trimmed: fn(char) -> bool,
    following: &mut dyn Iterator<Item = &str>,
) -> Result<String, String> {
    let opening = first.trim_start_matches(is_unseen);
    let Some(quote) = [FENCE, "\""].into_iter().find(|quote| opening.starts_with(quote)) else {
        return Ok(first.trim_matches(is_trimmed).into());
    };
    let mut text = opening[quote.len()..].to_string();
    loop {
        if let Some(inner) = text.trim_end_matches(|last| last != '\n' && is_unseen(last)).strip_suffix(quote)
        {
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
            ("e\u{301}\u{a0}\u{200d}\u{7}歪", "e\u{301}\u{a0}\u{200d}\u{7}歪"),
            ("\u{a0}ന്\u{200d}\u{a0}\u{200b}", "ന്\u{200d}"),
            ("\u{200e}\"\u{a0}a\u{202f}\"\u{a0}\u{200e}", "\u{a0}a\u{202f}"),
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
    fn what_a_web_page_leaves_around_words_is_no_part_of_them() {
        let pasted = "\u{200b}FROM\u{a0}x\u{200e}\n\u{a0}\nPARAMETER\u{a0}top_k\u{2060} 2\u{a0}\n\u{1a}";
        assert_eq!(parse(pasted).unwrap(), parse("FROM x\nPARAMETER top_k 2").unwrap());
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
            ("F\0R\0O\0M\0 \0x\0", "(line 1): this is not UTF-8"),
            ("FROM x\nJSON {\"sistem\": \"a\"}", "(line 2): JSON must be one object"),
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
