//! Writes a Modelfile that reads back as the same model. Each instruction takes the first form that does.

use serde_json::{Map, Value, json};

use super::read::{FENCE, Modelfile, each_parameter};
use crate::store::{Entry, Recipe, Turn};

/// A Modelfile that makes `entry` again.
pub fn write(Entry { name, weights, adapter, draft, recipe, config, .. }: &Entry) -> String {
    let modelfile = Modelfile {
        from: vec![weights.as_ref().map_or(name.to_string(), |path| path.display().to_string())],
        adapter: adapter.as_ref().map(|path| path.display().to_string()),
        draft: draft.as_ref().map(|path| path.display().to_string()),
        renderer: config.renderer.clone(),
        parser: config.parser.clone(),
        requires: config.requires.clone(),
        recipe: recipe.clone(),
        warnings: Vec::new(),
    };
    format!(
        "# To build on this model, replace the FROM line with:\n# FROM {name}\n\n{}",
        instructions(&modelfile)
    )
}

fn instructions(
    Modelfile { from, adapter, draft, renderer, parser, requires, recipe, .. }: &Modelfile,
) -> String {
    let Recipe { template, system, parameters, messages, licenses } = recipe;
    let singles = [
        ("template", template),
        ("system", system),
        ("renderer", renderer),
        ("parser", parser),
        ("requires", requires),
    ];
    let files =
        from.iter().map(|from| ("from", from)).chain(adapter.iter().map(|adapter| ("adapter", adapter)));
    let texts = files
        .chain(draft.iter().map(|draft| ("draft", draft)))
        .chain(singles)
        .filter(|(_, text)| !text.is_empty());
    let mut lines: Vec<String> = texts.map(|(keyword, value)| text(keyword, value)).collect();
    lines.extend(parameters.iter().map(|(name, value)| parameter(name, value)));
    lines.extend(licenses.iter().map(|license| text("license", license)));
    lines.extend(messages.iter().map(|turn @ Turn { role, content }| {
        spelled("message", role, content).unwrap_or_else(|| exact("message", json!(turn)))
    }));
    lines.concat()
}

fn text(keyword: &str, value: &str) -> String {
    spelled(keyword, "", value).unwrap_or_else(|| exact(keyword, value.into()))
}

fn parameter(name: &str, value: &Value) -> String {
    let meant = Map::from_iter([(name.to_string(), value.clone())]);
    let line = |(_, item): (_, &Value)| {
        spelled("parameter", name, &item.as_str().map_or(item.to_string(), String::from))
    };
    let reads_back = |lines: &String| {
        Modelfile::read(lines, false).is_ok_and(|read| match read.recipe.parameters.get(name) {
            Some(found) => found == value || (found.is_number() && found.as_f64() == value.as_f64()),
            // A retired parameter has no effect, and Ollama can still read it in this form.
            None => !read.warnings.is_empty(),
        })
    };
    let lines = each_parameter(&meant).map(line).collect::<Option<String>>();
    lines.filter(reads_back).unwrap_or_else(|| exact("parameters", meant.into()))
}

/// The instruction in Ollama's grammar, bare or else in quotes, if that can hold it.
fn spelled(keyword: &str, name: &str, value: &str) -> Option<String> {
    let mut meant = Modelfile::default();
    meant.set(keyword, name, value.into()).ok()?;
    let start = format!("{} {name}", keyword.to_ascii_uppercase());
    let forms = ["", FENCE].map(|quote| format!("{} {quote}{value}{quote}\n", start.trim_end()));
    forms.into_iter().find(|form| Modelfile::read(form, false).is_ok_and(|read| read == meant))
}

fn exact(field: &str, value: Value) -> String {
    format!("JSON {}\n", json!({ field: value }))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const PIECES: [&str; 24] = [
        "a",
        "é",
        " ",
        " ",
        "\t",
        "\n",
        "\n",
        "\r",
        "\r\n",
        "\"",
        "\"\"",
        FENCE,
        FENCE,
        "#",
        "\\",
        "\0",
        "\u{a0}",
        "\u{200d}",
        "\u{200b}",
        "\u{feff}",
        "\u{fffd}",
        "\u{2028}",
        "\nSYSTEM b",
        "\nPARSER b",
    ];

    fn any_text(random: &mut Rng) -> String {
        (0..random.usize(..7)).map(|_| PIECES[random.usize(..PIECES.len())]).collect()
    }

    fn any_modelfile(random: &mut Rng) -> Modelfile {
        let turn = |random: &mut Rng| Turn {
            role: random
                .choice(["user", "assistant", "system", "tool", "User", "", "user a"])
                .unwrap()
                .into(),
            content: any_text(random),
        };
        let stops: Vec<_> = (0..random.usize(..3)).map(|_| any_text(random)).collect();
        let parameters = [
            ("stop".into(), json!(stops)),
            ("top_p".into(), json!(random.f64())),
            ("seed".into(), json!(random.u64(..))),
            ("top_k".into(), random.choice([json!(-1), json!(1.5), json!(null), json!("2")]).unwrap()),
            ("use_mmap".into(), json!(random.bool())),
            (any_text(random), json!(any_text(random))),
        ];
        Modelfile {
            from: vec![format!("{}x{}", any_text(random), any_text(random))],
            adapter: Some(any_text(random)).filter(|path| !path.is_empty()),
            draft: Some(any_text(random)).filter(|path| !path.is_empty()),
            renderer: any_text(random),
            parser: any_text(random),
            requires: any_text(random),
            recipe: Recipe {
                template: any_text(random),
                system: any_text(random),
                parameters: parameters.into_iter().filter(|_| random.bool()).collect(),
                messages: (0..random.usize(..4)).map(|_| turn(random)).collect(),
                licenses: (0..random.usize(..3)).map(|_| any_text(random)).collect(),
            },
            warnings: Vec::new(),
        }
    }

    #[test]
    fn whatever_is_written_reads_back_the_same() {
        for seed in 0..5000 {
            let modelfile = any_modelfile(&mut Rng::with_seed(seed));
            let written = instructions(&modelfile);
            let read = Modelfile::parse(written.as_bytes()).map_err(|error| error.to_string());
            assert_eq!(read, Ok(modelfile), "seed {seed}: {written:?}");
        }
    }

    #[test]
    fn what_ollamas_grammar_can_say_is_said_in_it() {
        let written = "FROM x\nTEMPLATE \"\"\"a \"b\"\n\"\"\"\nREQUIRES 0.9.0\nPARAMETER stop <a>\n\
            PARAMETER stop \"\"\" b\"\"\"\nPARAMETER top_p 0.5\nMESSAGE user \"\"\"\"\"\"\n";
        assert_eq!(instructions(&Modelfile::parse(written.as_bytes()).unwrap()), written);
        assert_eq!(parameter("temperature", &json!(1.0)), "PARAMETER temperature 1.0\n");
        assert_eq!(parameter("mirostat", &json!(2)), "PARAMETER mirostat 2\n");
    }
}
