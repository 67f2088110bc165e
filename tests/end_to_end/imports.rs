//! A module imports only from those before it in its crate's list.

use std::path::Path;

const ENGINE: &str = "error stack conversation format tokenizer chat graph arch cpu gpu constrain device \
    generate model convert bench";
const SERVER: &str = "environment http logging store modelfile catalog pool settings api cli";

/// The code of a file or a folder, without its tests and its documentation.
fn code(path: &Path) -> String {
    let is_test = ["tests", "fuzz", "schemas"].iter().any(|name| path.file_stem().unwrap() == *name);
    match path.read_dir() {
        _ if is_test => String::new(),
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => {
            let text = std::fs::read_to_string(path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
        }
    }
}

#[test]
fn imports_go_one_way() {
    for (folder, order) in [("engine", ENGINE), ("server", SERVER)] {
        let order: Vec<_> = order.split(' ').collect();
        for entry in crate::support::fixture(&format!("../../{folder}/src")).read_dir().unwrap() {
            let path = entry.unwrap().path();
            let module = path.file_stem().unwrap().to_str().unwrap();
            if ["lib", "main", "testing"].contains(&module) {
                continue;
            }
            let place = order
                .iter()
                .position(|known| *known == module)
                .unwrap_or_else(|| panic!("{module} has no place"));
            for rest in code(&path).split("crate::").skip(1) {
                let named = match rest.strip_prefix('{') {
                    Some(list) => list.split('}').next().unwrap().split(',').map(str::trim).collect(),
                    None => vec![
                        rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap(),
                    ],
                };
                // Only the tools, which come last, may use the public names.
                let is_allowed = |name: &str| order[..=place].contains(&name) || module == "bench";
                assert!(named.iter().all(|name| is_allowed(name)), "{folder}: {module} imports {named:?}");
            }
        }
    }
}
