//! Expands the few directives that WGSL lacks.
//!
//! | Directive | Meaning |
//! |---|---|
//! | `#import NAME` | That file's text, the first time it is named. |
//! | `#if VALUE` … `#else` … `#end` | The first part if the value is not zero, else the second. |
//! | `#unroll i COUNT` … `#end` | The body COUNT times, each in a block where `i` is a constant. |
//!
//! A value is constants and numbers, joined by `+`, `-`, `*` and `/`, which apply from left to right.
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
        let mut preprocessor = Self { find, constants, imported: Vec::new(), output };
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
                self.output.extend([line, "\n"]);
                continue;
            }
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["#import", name] => self.import(name)?,
                ["#if", ref terms @ ..] => {
                    let [then, otherwise] = take_block(file, &mut lines)?;
                    self.emit(file, if self.value(file, terms)? != 0 { then } else { otherwise })?;
                }
                ["#unroll", index, ref count @ ..] => {
                    let [body, []] = take_block(file, &mut lines)? else {
                        return Err(error(file, "`#else` inside `#unroll`"));
                    };
                    for value in 0..self.value(file, count)? {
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

    fn value(&self, file: &str, terms: &[&str]) -> Result<u32, ShaderError> {
        let value = match terms {
            [name] => return self.constant(file, name),
            [left @ .., operator, right] => {
                let [left, right] = [self.value(file, left)?, self.constant(file, right)?];
                match *operator {
                    "+" => left.checked_add(right),
                    "-" => left.checked_sub(right),
                    "*" => left.checked_mul(right),
                    "/" => left.checked_div(right),
                    _ => None,
                }
            }
            [] => None,
        };
        value.ok_or_else(|| error(file, format!("`{}` has no value", terms.join(" "))))
    }

    fn constant(&self, file: &str, name: &str) -> Result<u32, ShaderError> {
        let constant = self.constants.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        constant.or_else(|| name.parse().ok()).ok_or_else(|| error(file, format!("no constant `{name}`")))
    }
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
    fn operators_apply_from_left_to_right() {
        assert_eq!(expand("#unroll i TWO + 5 - 1 * TWO / 7\n#end").unwrap(), "{ const i = 0u; }");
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
