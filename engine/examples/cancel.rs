//! Streams an answer, and cancels it after a sentence: `cargo run --release --example cancel -- MODEL`

use keel_engine::{Message, Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load(std::env::args().nth(1).ok_or("give the path of a model")?)?;
    for event in model.generate(Request::chat([Message::user("Tell me a long story.")]))? {
        let event = event?;
        print!("{}", event.text());
        if event.text().contains('.') {
            // Dropping the generation frees its place within one step.
            break;
        }
    }
    println!();
    Ok(())
}
