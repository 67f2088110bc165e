//! The report's two files, which are on the disk again after every result, in case the machine then hangs.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::markdown;
use super::record::Record;
use crate::cli::{Failure, cannot};

pub(super) struct Journal {
    pub records: Vec<Record>,
    folder: PathBuf,
    lines: File,
    /// The user's home folder as JSON spells it. It holds their name, and the report is made to be sent.
    home: Option<String>,
}

impl Journal {
    pub(super) fn create(folder: &Path) -> Result<Self, Failure> {
        let created =
            std::fs::create_dir_all(folder).and_then(|()| File::create_new(folder.join("report.jsonl")));
        let lines = created.map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists if folder.is_dir() => Failure::Other(format!(
                "{} holds a report already; give --output another folder",
                folder.display()
            )),
            _ => cannot(format!("write a report in {}", folder.display()))(cause),
        })?;
        let home = std::env::home_dir().filter(|home| home.parent().is_some());
        let home = home
            .map(|home| serde_json::json!(home.to_string_lossy()).to_string().trim_matches('"').to_string());
        Ok(Self { records: Vec::new(), folder: folder.into(), lines, home })
    }

    pub(super) fn add(&mut self, record: &Record) -> Result<(), Failure> {
        self.write(record).map_err(cannot(format!("write the report in {}", self.folder.display())))
    }

    fn write(&mut self, record: &Record) -> io::Result<()> {
        let line =
            self.home.iter().fold(serde_json::to_string(record)?, |line, home| line.replace(home, "~"));
        self.lines.write_all(format!("{line}\n").as_bytes())?;
        self.lines.sync_data()?;
        self.records.push(serde_json::from_str(&line)?);

        let draft = self.folder.join(".report.md");
        let mut page = File::create(&draft)?;
        page.write_all(markdown::page(&self.records).as_bytes())?;
        page.sync_data()?;
        std::fs::rename(draft, self.folder.join("report.md"))
    }
}
