//! Shows the progress of a pull or a creation on standard error.

use std::io::IsTerminal;

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde::Deserialize;
use serde_json::Value;

use super::Failure;
use super::client::Client;
use super::terminal::harmless;
use crate::store::Progress;

const BAR: &str = "{msg} {percent:>3}% {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

#[derive(Default)]
pub(super) struct Bars {
    status: String,
    bar: Option<ProgressBar>,
}

impl Bars {
    pub(super) fn show(&mut self, Progress { status, total, completed, .. }: Progress) {
        if status != self.status {
            self.bar.take().inspect(|bar| bar.abandon());
            match total {
                Some(total) if std::io::stderr().is_terminal() => {
                    let style = ProgressStyle::with_template(BAR).expect("the template is valid");
                    let bar = ProgressBar::new(total).with_style(style).with_message(harmless(&status));
                    bar.set_position(completed.unwrap_or(0));
                    bar.reset_eta();
                    self.bar = Some(bar);
                }
                Some(total) => log::info!("{status} ({})", HumanBytes(total)),
                None => log::info!("{status}"),
            }
            self.status = status;
        }
        if let Some(bar) = &self.bar {
            bar.set_position(completed.unwrap_or(0));
        }
    }

    /// Shows all that a route reports.
    pub(super) fn follow(mut self, client: &Client, route: &str, fields: &Value) -> Result<(), Failure> {
        let each = |line: &Value| {
            self.show(Progress::deserialize(line).unwrap_or_default());
            Ok(())
        };
        client.stream(route, fields, each)?.map(drop).ok_or(Failure::Other("it was interrupted".into()))
    }
}
