//! `keel convert` and `keel repair`

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use keel_engine::{Conversion, Quantization, Written};

use super::terminal::harmless;
use super::{Failure, resolve};
use crate::store::Depth;

const BAR: &str = "{msg:32!} {wide_bar} {bytes}/{total_bytes} {eta}";

#[derive(Args)]
pub(super) struct Convert {
    #[command(flatten)]
    files: Repair,
    /// F16, Q8_0, Q4_0 or Q4_K_M [default: keep the weights as they are]
    #[arg(short, long, alias = "quantise", value_name = "FORMAT")]
    quantize: Option<Quantization>,
}

#[derive(Args)]
pub(super) struct Repair {
    /// A GGUF file, a safetensors folder, a stored model, or hf.co/OWNER/REPO[:QUANT]
    model: PathBuf,
    /// The GGUF file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    supplied: resolve::Supplied,
}

impl Convert {
    pub(super) fn run(self) -> Result<(), Failure> {
        self.files.write(&self.files.open()?, self.quantize)
    }
}

impl Repair {
    pub(super) fn run(self) -> Result<(), Failure> {
        let conversion = self.open()?;
        if conversion.repairs().is_empty() {
            log::info!("there is nothing that Keel can repair, so the copy will answer as the original does");
        }
        self.write(&conversion, None)
    }

    fn open(&self) -> Result<Conversion, Failure> {
        let source = self.supplied.apply(resolve::source(&self.model, Depth::Everything)?);
        log::info!("checking {}", self.model.display());
        let conversion = Conversion::new(source)?.force(self.force);
        conversion.repairs().iter().for_each(|repair| log::warn!("repaired: {repair}"));
        Ok(conversion)
    }

    fn write(&self, conversion: &Conversion, quantization: Option<Quantization>) -> Result<(), Failure> {
        static STOPPED: AtomicBool = AtomicBool::new(false);
        // Without a handler, Ctrl-C would leave the unfinished file behind.
        let _ = ctrlc::set_handler(|| STOPPED.store(true, Ordering::Relaxed));
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style);
        let mut tenths_logged = 0;
        let written =
            conversion.write(&self.output, quantization, |Written { tensor, completed, total, .. }| {
                bar.set_message(harmless(tensor));
                bar.set_length(total);
                bar.set_position(completed);
                // The bar draws only on a terminal.
                let tenths = completed * 10 / total.max(1);
                if tenths > tenths_logged && !std::io::stderr().is_terminal() {
                    tenths_logged = tenths;
                    log::info!("{tenths}0% of {}", HumanBytes(total));
                }
                if STOPPED.load(Ordering::Relaxed) {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
        bar.finish_and_clear();
        let size = HumanBytes(written?);
        log::info!("wrote {} ({size})", self.output.display());
        Ok(())
    }
}
