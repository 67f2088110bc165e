//! usage: bind WASM FOLDER

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [wasm, folder] = [1, 2].map(|at| std::env::args_os().nth(at).ok_or("usage: bind WASM FOLDER"));
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(wasm?).out_name("engine").web(true)?.omit_default_module_path(false);
    Ok(bindgen.typescript(true).remove_name_section(true).remove_producers_section(true).generate(folder?)?)
}
