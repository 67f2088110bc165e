//! Shows the engine's fallbacks, repairs and recovered faults in the browser's console.

use log::{Level, LevelFilter, Log, Metadata, Record};

struct Console;

pub fn to_console() {
    if log::set_logger(&Console).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

impl Log for Console {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        web_sys::console::warn_1(&format!("keel: {}", record.args()).into());
    }

    fn flush(&self) {}
}
