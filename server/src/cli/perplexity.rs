//! `keel perplexity`

use std::path::PathBuf;

use clap::{Args, value_parser};
use keel_engine::tools::{Divergence, Perplexity, Scoring};

use super::{Failure, resolve, speeds, terminal, text_file};
use crate::settings;
use crate::store::Depth;

#[derive(Args)]
pub(super) struct Measure {
    /// A GGUF file, a safetensors folder, hf.co/OWNER/REPO[:QUANT], or a stored model's name
    model: PathBuf,
    /// The text to score
    #[arg(short, long, required_unless_present = "reference")]
    file: Option<PathBuf>,
    /// Tokens in a chunk, whose second half is scored [default: 512]
    #[arg(short, long, value_name = "TOKENS", value_parser = value_parser!(u32).range(4..))]
    context: Option<u32>,
    /// The most chunks to score [default: all]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    chunks: Option<u32>,
    /// Also measure the KL divergence from this file, which --save-reference or llama-perplexity wrote. It holds the text
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
    /// Save the text and the model's predictions: two bytes for each of its tokens at each scored position
    #[arg(long, value_name = "FILE", conflicts_with = "reference")]
    save_reference: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "save_reference")]
    force: bool,
    /// Devices to try, in order: auto, gpu, cpu, adapter numbers or parts of names [default: KEEL_DEVICE, else auto]
    #[arg(long, value_name = "LIST")]
    device: Option<String>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

impl Measure {
    pub(super) fn run(self) -> Result<(), Failure> {
        let text = self.file.as_deref().map(text_file::read).transpose()?;
        let scoring = Scoring {
            // llama-perplexity drops the last newline too.
            text: text.as_deref().map(|text| text.strip_suffix('\n').unwrap_or(text)),
            context: self.context.map(|tokens| tokens as usize),
            chunks: self.chunks.map(|count| count as usize),
            reference: self.reference.as_deref(),
            save: self.save_reference.as_deref(),
            force: self.force,
        };
        let source = resolve::source(&self.model, Depth::Settings)?;
        if scoring.save.is_some() {
            speeds::catch_interrupts();
        }
        let progress = |done, all, so_far: f64| {
            log::info!("chunk {done} of {all}: {so_far:.4}");
            !speeds::is_interrupted()
        };
        let found = scoring.run(source, &settings::load_options(self.device, None)?, progress)?;
        terminal::print(&if self.json { format!("{:#}\n", serde_json::json!(found)) } else { lines(&found) })
    }
}

fn lines(
    Perplexity { perplexity, error, context, chunks, tokens, divergence, device }: &Perplexity,
) -> String {
    let mut lines = format!(
        "device      {device}\nperplexity  {perplexity:.4} ± {error:.4} ({tokens} tokens, in {chunks} chunks of {context})\n"
    );
    if let Some(Divergence { reference_perplexity, mean_divergence, largest_divergence, agreement }) =
        divergence
    {
        lines += &format!(
            "reference   {reference_perplexity:.4}\ndivergence  {mean_divergence:.6} nats on average, and \
             {largest_divergence:.6} at most\nsame best   {:.2}%\n",
            100.0 * agreement
        );
    }
    lines
}
