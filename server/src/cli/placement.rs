//! The flags that say where a model runs, and with how much context.

use clap::Args;
use keel_engine::LoadOptions;

use crate::settings::{self, SettingError};

#[derive(Args)]
pub(super) struct Placement {
    /// Devices to try, in order: auto, gpu, cpu, adapter numbers or parts of names [default: KEEL_DEVICE, else auto]
    #[arg(long, value_name = "LIST")]
    pub device: Option<String>,
    /// The most tokens in a prompt and its answer together [default: KEEL_CONTEXT_LENGTH, else all that fits]
    #[arg(long, value_name = "TOKENS")]
    pub context: Option<usize>,
}

impl Placement {
    pub(super) fn load_options(&self) -> Result<LoadOptions, SettingError> {
        settings::load_options(self.device.clone(), self.context)
    }
}
