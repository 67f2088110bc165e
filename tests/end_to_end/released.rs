//! What a released Keel stored opens whole.
//!
//! Each folder of `fixtures/store` is the home that the release of that commit left, and the JSON file beside it is
//! what that release said of its models.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{Home, Server, fixture, read_json, run};

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn the_store_of_f82608e_lists_describes_and_runs_every_model_and_loses_no_byte() {
    let home = Home::new();
    let stored = fixture("store/f82608e");
    let copy_of = |file: &Path| home.0.path().join(file.strip_prefix(&stored).unwrap());
    for file in files(&stored) {
        std::fs::create_dir_all(copy_of(&file).parent().unwrap()).unwrap();
        std::fs::copy(&file, copy_of(&file)).unwrap();
    }
    let server = Server::from(home.keel().arg("serve"));
    let expected = read_json(&fixture("store/f82608e.json"));
    let listed = server.get_json("/api/tags")["models"].take();
    assert_eq!(listed.as_array().unwrap().len(), expected.as_object().unwrap().len());
    for model in listed.as_array().unwrap() {
        let name = model["name"].as_str().unwrap();
        let expected = &expected[name];
        assert_eq!([&model["digest"], &model["size"]], [&expected["digest"], &expected["size"]], "{name}");
        let shown = server.ok("/api/show", json!({ "model": name }));
        for (field, value) in expected["show"].as_object().unwrap() {
            assert_eq!(&shown[field], value, "{name}: {field}");
        }
        let Some(response) = expected.get("response") else {
            server.ok("/api/embed", json!({ "model": name, "input": "a keel" }));
            continue;
        };
        let options = json!({ "temperature": 0, "num_predict": 3 });
        let prompt = "The harbour master kept a";
        let request =
            json!({ "model": name, "prompt": prompt, "raw": true, "stream": false, "options": options });
        assert_eq!(&server.ok("/api/generate", request)["response"], response, "{name}");
    }
    drop(server);

    run(home.keel().args(["prune", "--yes"])).succeeded();
    for file in files(&stored) {
        assert!(std::fs::read(copy_of(&file)).unwrap() == std::fs::read(&file).unwrap(), "{file:?}");
    }
}
