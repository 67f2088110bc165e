//! Ranks texts by their likeness to a question: `cargo run --release --example embed -- EMBEDDING_MODEL`

use keel_engine::{EmbedOptions, Model};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load(std::env::args().nth(1).ok_or("give the path of an embedding model")?)?;
    let texts =
        ["Why is the sky blue?", "Air scatters short wavelengths most.", "Knead the dough for ten minutes."];
    let embeddings = model.embed(&texts, &EmbedOptions::default())?;
    for (text, embedding) in texts.iter().zip(&embeddings).skip(1) {
        let cosine: f32 = embedding.values.iter().zip(&embeddings[0].values).map(|(a, b)| a * b).sum();
        println!("{cosine:5.2}  {text}");
    }
    Ok(())
}
