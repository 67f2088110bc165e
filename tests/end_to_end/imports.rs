//! A module imports only from those before it in its crate's list, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const ENGINE: &str = "error environment platform progress conversation imaging format tokenizer chat graph arch cpu gpu constrain device \
    generate model convert bench doctor tools";
const SERVER: &str = "environment http logging store modelfile catalog pool settings api cli";

fn is_test(path: &Path) -> bool {
    ["tests", "testing", "fuzz", "schemas"].iter().any(|name| path.file_stem().unwrap() == *name)
}

/// The code of a file or a folder, without its tests and its documentation.
fn code(path: &Path) -> String {
    match path.read_dir() {
        _ if is_test(path) => String::new(),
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

/// Each file's code, by its module's path.
type Files = BTreeMap<Vec<String>, String>;

fn read_files(path: &Path, module: Vec<String>, files: &mut Files) {
    for entry in path.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = entry.file_stem().unwrap().to_str().unwrap();
        let own = Some(name.to_string()).filter(|name| !["mod", "lib", "main"].contains(&name.as_str()));
        let module = module.iter().cloned().chain(own).collect();
        if entry.is_dir() {
            read_files(&entry, module, files);
        } else {
            files.insert(module, if is_test(path) { String::new() } else { code(&entry) });
        }
    }
}

/// Each path of a `use` tree such as `a::{b, c::{d, e}}`.
fn expand(tree: &str) -> Vec<String> {
    let Some((start, rest)) = tree.rsplit_once('{') else { return vec![tree.into()] };
    let (list, end) = rest.split_once('}').unwrap();
    let (outer, stem) = start.split_at(start.rfind(['{', ',']).map_or(0, |at| at + 1));
    let items = list.split(',').filter(|item| !item.is_empty()).map(|item| format!("{stem}{item}"));
    if outer.is_empty() {
        items.collect()
    } else {
        expand(&format!("{outer}{}{end}", items.collect::<Vec<_>>().join(",")))
    }
}

/// The paths that a file's `use` lines name, and the rest of its code.
fn imports(code: &str) -> (Vec<String>, String) {
    let (mut paths, mut rest, mut statement) = (Vec::new(), String::new(), String::new());
    for line in code.lines() {
        let start = line
            .strip_prefix("use ")
            .or(line.split_once(" use ").filter(|_| line.starts_with("pub")).map(|it| it.1));
        match start.or((!statement.is_empty()).then_some(line)) {
            Some(part) => statement.extend(part.split_whitespace()),
            None => rest.extend([line, "\n"]),
        }
        if statement.ends_with(';') {
            paths.extend(expand(std::mem::take(&mut statement).trim_end_matches(';')));
        }
    }
    (paths, rest)
}

/// The file that defines what `path` names, through any re-exports.
fn resolve(files: &Files, from: &[String], path: &str) -> Option<Vec<String>> {
    let mut module = from.to_vec();
    for (index, name) in path.split("::").enumerate() {
        let child = [&module[..], &[name.into()]].concat();
        module = match name {
            "crate" => Vec::new(),
            "super" => module.split_last()?.1.into(),
            "self" => module,
            _ if files.contains_key(&child) => child,
            _ if index == 0 => return None,
            _ => {
                let exported =
                    imports(&files[&module]).0.into_iter().find(|path| path.ends_with(&format!("::{name}")));
                return exported.map_or(Some(module.clone()), |path| resolve(files, &module, &path));
            }
        };
    }
    Some(module)
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for folder in ["shaders", "core", "engine", "server"] {
        let mut files = Files::new();
        read_files(&crate::support::fixture(&format!("../../{folder}/src")), Vec::new(), &mut files);
        let mut needs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (module, code) in &files {
            let (imported, rest) = imports(code);
            // A visibility names a module without needing it.
            let rest = rest.replace("pub(in crate::", "pub(in ");
            let words: Vec<_> =
                rest.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)).collect();
            let names: BTreeSet<_> = words.iter().filter_map(|word| word.split(':').next()).collect();
            // What a file only passes on is no need of its own.
            let used = imported.iter().map(|path| path.trim_end_matches("::self"));
            let used = used.filter(|path| names.contains(path.rsplit("::").next().unwrap()));
            let paths = used.chain(words.iter().copied().filter(|word| word.contains("::")));
            let targets = paths.filter_map(|path| resolve(&files, module, path));
            needs.insert(module, targets.filter(|target| target != module).collect());
        }
        // A file that needs none of those left, or that none of them needs, is in no circle.
        while let Some(&outside) = needs.keys().find(|&&module| {
            needs[module].iter().all(|other| !needs.contains_key(other))
                || needs.values().flatten().all(|other| other != module)
        }) {
            needs.remove(outside);
        }
        let left: Vec<_> = needs.keys().map(|module| module.join("::")).collect();
        assert!(left.is_empty(), "in {folder}, there are circles among {left:?}");
    }
}
