//! Expands the few directives that WGSL lacks.
//!
//! | Directive | Meaning |
//! |---|---|
//! | `#import NAME` | That file's text, the first time it is named. |
//! | `#if VALUE` … `#else` … `#end` | The first part if the value is not zero, else the second. |
//! | `#unroll i COUNT` … `#end` | The body COUNT times, each in a block where `i` is a constant. |
//!
//! A value is made of numbers, the variant's constants and earlier `const`s, with `+`, `-`, `*`, `/` and parentheses.
//!
//! Unrolling is done here because naga passes no hint for it to drivers, and an array that a loop
//! indexes is kept in memory instead of registers.

/// A fault in a kernel's source.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{file}.wgsl: {problem}")]
pub struct ShaderError {
    file: String,
    problem: String,
}

pub(crate) struct Preprocessor<'a> {
    find: &'a dyn Fn(&str) -> Option<&'static str>,
    constants: &'a [(&'a str, u32)],
    /// Each `const` so far, with its expression.
    declared: Vec<(&'a str, &'a str)>,
    imported: Vec<&'a str>,
    output: String,
}

impl<'a> Preprocessor<'a> {
    pub(crate) fn expand(
        file: &'a str,
        constants: &'a [(&'a str, u32)],
        find: &'a dyn Fn(&str) -> Option<&'static str>,
    ) -> Result<String, ShaderError> {
        let output = constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect();
        let mut preprocessor = Self { find, constants, declared: Vec::new(), imported: Vec::new(), output };
        preprocessor.import(file)?;
        Ok(preprocessor.output)
    }

    fn import(&mut self, file: &'a str) -> Result<(), ShaderError> {
        if self.imported.contains(&file) {
            return Ok(());
        }
        self.imported.push(file);
        let text = (self.find)(file).ok_or_else(|| error(file, "no such file"))?;
        self.emit(file, &text.lines().collect::<Vec<_>>())
    }

    fn emit(&mut self, file: &str, mut lines: &[&'a str]) -> Result<(), ShaderError> {
        while let Some((line, rest)) = lines.split_first() {
            lines = rest;
            if !line.trim_start().starts_with('#') {
                let declaration = line.strip_prefix("const ").and_then(|rest| rest.strip_suffix(';'));
                self.declared.extend(declaration.and_then(|declaration| declaration.split_once(" = ")));
                self.output.extend([line, "\n"]);
                continue;
            }
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["#import", name] => self.import(name)?,
                ["#if", ref terms @ ..] => {
                    let [then, otherwise] = take_block(file, &mut lines)?;
                    self.emit(file, if self.value(file, &terms.join(" "))? != 0 { then } else { otherwise })?;
                }
                ["#unroll", index, ref count @ ..] => {
                    let [body, []] = take_block(file, &mut lines)? else {
                        return Err(error(file, "`#else` inside `#unroll`"));
                    };
                    for value in 0..self.value(file, &count.join(" "))? {
                        self.output += &format!("{{ const {index} = {value}u;\n");
                        self.emit(file, body)?;
                        self.output += "}\n";
                    }
                }
                _ => return Err(error(file, format!("unexpected `{}`", line.trim()))),
            }
        }
        Ok(())
    }

    fn value(&self, file: &str, expression: &str) -> Result<u32, ShaderError> {
        let expression = expression.trim();
        if let Some(at) = last_operator(expression, "+-").or_else(|| last_operator(expression, "*/")) {
            let [left, right] =
                [self.value(file, &expression[..at])?, self.value(file, &expression[at + 1..])?];
            let value = match &expression[at..=at] {
                "+" => left.checked_add(right),
                "-" => left.checked_sub(right),
                "*" => left.checked_mul(right),
                _ => left.checked_div(right),
            };
            return value.ok_or_else(|| error(file, format!("`{expression}` has no value")));
        }
        let inner = expression.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let declared = self.declared.iter().find(|(name, _)| *name == expression).map(|(_, value)| *value);
        if let Some(expression) = inner.or(declared) {
            return self.value(file, expression);
        }
        let constant = self.constants.iter().find(|(name, _)| *name == expression).map(|(_, value)| *value);
        let number = expression.trim_end_matches('u').parse().ok();
        constant.or(number).ok_or_else(|| error(file, format!("no constant `{expression}`")))
    }
}

/// Where the last of these operators is, outside parentheses.
fn last_operator(expression: &str, operators: &str) -> Option<usize> {
    let mut depth = 0;
    expression.char_indices().rev().find_map(|(at, letter)| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        (depth == 0 && operators.contains(letter)).then_some(at)
    })
}

/// Takes the lines up to the `#end` of the block just opened: those before and after its `#else`.
fn take_block<'l, 'a>(file: &str, lines: &mut &'l [&'a str]) -> Result<[&'l [&'a str]; 2], ShaderError> {
    let mut depth = 0;
    let mut divider = None;
    for (at, line) in lines.iter().enumerate() {
        match line.split_whitespace().next() {
            Some("#if" | "#unroll") => depth += 1,
            Some("#else") if depth == 0 => divider = Some(at),
            Some("#end") if depth == 0 => {
                let block = &lines[..at];
                *lines = &lines[at + 1..];
                return Ok(divider.map_or([block, &[]], |at| [&block[..at], &block[at + 1..]]));
            }
            Some("#end") => depth -= 1,
            _ => {}
        }
    }
    Err(error(file, "a block has no `#end`"))
}

fn error(file: &str, problem: impl Into<String>) -> ShaderError {
    ShaderError { file: file.into(), problem: problem.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &'static str) -> Result<String, String> {
        let find = move |name: &str| match name {
            "main" => Some(text),
            "other" => Some("imported"),
            _ => None,
        };
        let output =
            Preprocessor::expand("main", &[("OFF", 0), ("TWO", 2)], &find).map_err(|e| e.to_string())?;
        Ok(output.lines().skip(2).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn directives_nest() {
        let text =
            "#import other\n#import other\n#unroll i TWO\n#if OFF\na\n#else\n#if TWO\nb\n#end\n#end\n#end";
        assert_eq!(expand(text).unwrap(), "imported { const i = 0u; b } { const i = 1u; b }");
    }

    #[test]
    fn values_follow_wgsls_arithmetic() {
        let text = "const N = (TWO + 7u) / (1u + 3u);\n#unroll i 9 - N * 3 - 1\n#end";
        assert!(expand(text).unwrap().ends_with("; { const i = 0u; } { const i = 1u; }"));
    }

    #[test]
    fn mistakes_are_errors() {
        assert_eq!(expand("#if TWO / OFF\n#end").unwrap_err(), "main.wgsl: `TWO / OFF` has no value");
        assert_eq!(expand("#import absent").unwrap_err(), "absent.wgsl: no such file");
        assert_eq!(expand("#if TYPO\n#end").unwrap_err(), "main.wgsl: no constant `TYPO`");
        assert_eq!(expand("#if TWO").unwrap_err(), "main.wgsl: a block has no `#end`");
        assert_eq!(expand("#define X").unwrap_err(), "main.wgsl: unexpected `#define X`");
    }
}
