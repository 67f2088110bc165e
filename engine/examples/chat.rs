//! Streams one answer: `cargo run --release --example chat -- MODEL "Why is the sky blue?"`

use std::io::Write;

use keel_engine::{Message, Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, question] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give the path of a model, and a question".into());
    };
    let model = Model::load(path)?;
    for event in model.generate(Request::chat([Message::user(question)]))? {
        print!("{}", event?.text());
        std::io::stdout().flush()?;
    }
    println!();
    Ok(())
}
