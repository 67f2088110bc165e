//! Answers two questions at once from async code: `cargo run --release --example with_tokio -- MODEL`

use keel_engine::{Message, Model, Request};

async fn ask(model: &Model, question: &str) -> keel_engine::Result<String> {
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let mut request = Request::chat([Message::user(question)]);
    request.max_tokens = Some(40);
    // The ticket is dropped with this future, which cancels the request.
    let _ticket = model.submit(request, move |event| drop(sender.send(event)))?;
    let mut answer = String::new();
    while let Some(event) = events.recv().await {
        answer += event?.text();
    }
    Ok(answer)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a model")?;
    let model = tokio::task::spawn_blocking(|| Model::load(path)).await??;
    let (first, second) = tokio::try_join!(ask(&model, "Name a colour."), ask(&model, "Name a river."))?;
    println!("{first}\n{second}");
    Ok(())
}
