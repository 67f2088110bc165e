//! Gets an answer that fits a JSON Schema: `cargo run --release --example structured -- MODEL`

use keel_engine::{Message, Model, Request};

#[derive(serde::Deserialize)]
struct Capital {
    city: String,
    is_on_a_river: bool,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load(std::env::args().nth(1).ok_or("give the path of a model")?)?;
    let mut request = Request::chat([Message::user("What is the capital of France? Answer in JSON.")]);
    request.schema = Some(serde_json::json!({
        "type": "object",
        "properties": { "city": { "type": "string", "maxLength": 30 }, "is_on_a_river": { "type": "boolean" } },
        "required": ["city", "is_on_a_river"],
    }));
    let capital: Capital = serde_json::from_str(&model.generate(request)?.into_text()?)?;
    println!("{} (on a river: {})", capital.city, capital.is_on_a_river);
    Ok(())
}
