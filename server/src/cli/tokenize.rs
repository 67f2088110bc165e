//! `keel tokenize`

use std::path::PathBuf;

use clap::Args;
use keel_engine::{TokenizeOptions, Tokenizer};

use super::{Failure, resolve, terminal};
use crate::store::Depth;

#[derive(Args)]
pub(super) struct Tokenize {
    /// A model, a GGUF that holds only a vocabulary, a tokenizer.json or a tokenizer.model
    model: PathBuf,
    #[command(flatten)]
    supplied: resolve::Supplied,
    /// Add the tokens that the model expects around an input, such as BOS
    #[arg(long, visible_alias = "bos")]
    add_special: bool,
    /// Read markup such as <|im_end|> as its token
    #[arg(long, visible_alias = "special")]
    parse_special: bool,
    /// Read a JSON array of ids, and print their text
    #[arg(long, conflicts_with_all = ["add_special", "parse_special"])]
    decode: bool,
}

impl Tokenize {
    pub(super) fn run(self) -> Result<(), Failure> {
        let tokenizer = Tokenizer::load(self.supplied.apply(resolve::source(&self.model, Depth::Settings)?))?;
        // Line endings and a byte-order mark have tokens too, so the text is taken as it is.
        let text = String::from_utf8(terminal::read_input()?).map_err(|error| {
            let at = error.utf8_error().valid_up_to();
            Failure::Other(format!("standard input is not UTF-8 at byte {at}; save or convert it as UTF-8"))
        })?;
        if self.decode {
            let ids: Vec<u32> =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
                    Failure::Other(format!("standard input is not a JSON array of ids: {error}"))
                })?;
            return terminal::print(&tokenizer.detokenize(&ids)?);
        }
        let mut options = TokenizeOptions::default();
        options.add_special = self.add_special;
        options.parse_special = self.parse_special;
        terminal::print(&format!("{:?}\n", tokenizer.tokenize(&text, &options)))
    }
}
