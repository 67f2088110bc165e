//! The files of a repository, read a folder and a page at a time.

use std::io::Read;

use reqwest::Url;
use reqwest::blocking::Response;
use reqwest::header::{HeaderMap, LINK};
use serde::Deserialize;

use crate::http::causes;
use crate::store::remote::Remote;
use crate::store::retry::{self, Failure};
use crate::store::{Name, Report, StoreError};

const MAX_PAGES: usize = 200;
const MAX_PAGE_BYTES: u64 = 8 << 20;

#[derive(Debug, Default, Deserialize)]
pub(super) struct Listed {
    pub path: String,
    #[serde(default, rename = "type")]
    pub kind: String,
    /// Git's hash of the file.
    #[serde(default)]
    pub oid: String,
    #[serde(default)]
    pub size: u64,
    pub lfs: Option<Large>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Large {
    pub oid: String,
}

impl Listed {
    /// None for a file in LFS, where the hash is its pointer's, and from a mirror that gives no SHA-1.
    pub(super) fn git_oid(&self) -> Option<[u8; 20]> {
        hex::FromHex::from_hex(&self.oid).ok().filter(|_| self.lfs.is_none())
    }
}

pub(super) struct Listing<'a> {
    hub: &'a Remote,
    name: &'a Name,
    tree: String,
    pub files: Vec<Listed>,
    /// The folders that have not been read.
    closed: Vec<String>,
    pages: usize,
}

impl<'a> Listing<'a> {
    /// Reads the top folder.
    pub(super) fn new(
        hub: &'a Remote,
        name: &'a Name,
        repository: &str,
        report: Report<'_>,
    ) -> Result<Self, StoreError> {
        let tree = format!("api/models/{repository}/tree/main");
        let mut listing = Self { hub, name, tree, files: Vec::new(), closed: Vec::new(), pages: 0 };
        listing.read(None, report).map(|()| listing)
    }

    /// Reads each folder that `is_wanted`, and those that it shows in turn.
    pub(super) fn open(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
        report: Report<'_>,
    ) -> Result<(), StoreError> {
        while let Some(index) = self.closed.iter().position(|folder| is_wanted(folder)) {
            let folder = self.closed.remove(index);
            self.read(Some(&folder), report)?;
        }
        Ok(())
    }

    fn read(&mut self, folder: Option<&str>, report: Report<'_>) -> Result<(), StoreError> {
        let what = self.name.to_string();
        let mut next =
            Some(self.hub.url([&*self.tree].into_iter().chain(folder).flat_map(|path| path.split('/'))));
        while let Some(url) = next {
            self.pages += 1;
            if self.pages > MAX_PAGES {
                let cause =
                    format!("its listing has over {MAX_PAGES} pages; download the model, and give its path");
                return Err(StoreError::Download { what, cause });
            }
            let entries;
            (entries, next) = retry::with_backoff(&what, report, |_| self.page(&url))?;
            let (folders, files): (Vec<_>, Vec<_>) =
                entries.into_iter().partition(|entry| entry.kind == "directory");
            self.files.extend(files);
            self.closed.extend(folders.into_iter().map(|folder| folder.path));
        }
        Ok(())
    }

    /// Its entries, and the page after it.
    fn page(&self, url: &Url) -> Result<(Vec<Listed>, Option<Url>), Failure> {
        let unreachable = |cause| Failure::transient(format!("{cause}; check the network, or HF_ENDPOINT"));
        let response = self.hub.get(url.clone(), &HeaderMap::new()).map_err(unreachable)?;
        if !response.status().is_success() {
            return Err(Failure::of(&response));
        }
        let next = next_page(&response, url);
        let mut bytes = Vec::new();
        response.take(MAX_PAGE_BYTES).read_to_end(&mut bytes).map_err(|error| unreachable(causes(&error)))?;
        let invalid = |error| {
            Failure::Permanent(format!(
                "the server's listing is not Hugging Face's: {error}; check HF_ENDPOINT"
            ))
        };
        Ok((serde_json::from_slice(&bytes).map_err(invalid)?, next))
    }
}

/// A mirror passes on links that name Hugging Face itself, so of those only the cursor is taken.
fn next_page(response: &Response, own: &Url) -> Option<Url> {
    let links = response.headers().get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    let mut links = links.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let next =
        own.join(links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next"))?.0).ok()?;
    let mut mirrored = own.clone();
    mirrored.set_query(next.query());
    Some(if next.origin() == own.origin() { next } else { mirrored })
}
