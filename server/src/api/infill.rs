//! A gap to fill in a file, with other files of its repository before it.

use keel_engine::{Input, Request, Tokenizer};
use serde::Deserialize;

use super::error::ApiError;
use super::pieces::{require_countable, with_special};

const REPOSITORY_MARKS: [&str; 5] = ["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"];
const FILE_MARKS: [&str; 1] = ["<|file_sep|>"];

pub(super) struct Infill {
    pub prefix: String,
    pub suffix: String,
    pub files: Vec<File>,
}

#[derive(Deserialize)]
pub(super) struct File {
    filename: Option<String>,
    text: String,
}

impl Infill {
    /// The layout is that of the Qwen2.5-Coder report, with the names that llama-server makes up.
    pub(super) fn into_request(self, tokenizer: &Tokenizer) -> Result<Request, ApiError> {
        let bytes =
            self.files.iter().map(|file| file.text.len() + file.filename.as_ref().map_or(0, String::len));
        require_countable(bytes.sum())?;
        let plain = |text: &str| tokenizer.tokenize(text, &with_special(false, false));
        let mark = |marks: &[&str]| {
            marks
                .iter()
                .map(|mark| tokenizer.tokenize(mark, &with_special(false, true)))
                .find(|ids| ids.len() == 1)
        };
        let heading = |mark: &Option<Vec<u32>>, name: &str| {
            mark.as_ref().map(|mark| [&mark[..], &plain(&format!("{name}\n"))].concat())
        };
        let file_mark = mark(&FILE_MARKS);
        let mut history = heading(&mark(&REPOSITORY_MARKS), "myproject").unwrap_or_default();
        for File { filename, text } in &self.files {
            let heading = heading(&file_mark, filename.as_deref().unwrap_or("tmp"));
            history.extend(heading.unwrap_or_else(|| plain("\n\n--- snippet ---\n\n")));
            history.extend(plain(text));
        }
        history.extend(heading(&file_mark, "filename").unwrap_or_default());
        let mut request = Request::new(Input::Infill { prefix: self.prefix, suffix: self.suffix });
        request.history = history;
        Ok(request)
    }
}
