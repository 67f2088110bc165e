//! Downloads a model's files, but first only as much of its weights as tells whether Keel can run it.

use keel_engine::tools::model_files::{is_gguf, is_safetensors};
use keel_engine::{Error, ProblemKind, Source, tools};

use super::download::{Download, Fetched};
use super::{Digest, Name, Report, Store, StoreError, partial};

/// A download, and the name that its file has in the model.
pub(super) type File<'a> = (String, Download<'a>);

impl Store {
    /// Gives each file's digest.
    pub(super) fn download_if_it_runs(
        &self,
        name: &Name,
        files: &[File<'_>],
        report: Report<'_>,
    ) -> Result<Vec<Digest>, StoreError> {
        let mut begin = |(name, download): &File<'_>| match is_gguf(name) || is_safetensors(name) {
            true => download.begin(self, report),
            false => download.run(self, report).map(Fetched::Whole),
        };
        let begun = files.iter().map(&mut begin).collect::<Result<Vec<_>, _>>()?;
        let paths = files.iter().zip(&begun).map(|((name, download), fetched)| match fetched {
            Fetched::Whole(digest) => (name.clone(), self.own.blob(digest)),
            Fetched::Header => (name.clone(), download.partial(self)),
        });
        // Another pull may have moved a file meanwhile. The whole files are checked in any case.
        if let Err(error) = tools::check_headers(Source::from_files(name.to_string(), paths))
            && matches!(&error, Error::Model { problems, .. } if problems.iter().all(|it| it.kind != ProblemKind::Unreadable))
        {
            // No hash has vouched for a header, so the next pull fetches it again.
            files
                .iter()
                .for_each(|(_, download)| partial::remove_if_abandoned(&download.partial(self), |_| true));
            return Err(error.into());
        }
        let finish = |((_, download), fetched): (&File<'_>, Fetched)| match fetched {
            Fetched::Whole(digest) => Ok(digest),
            Fetched::Header => download.run(self, report),
        };
        files.iter().zip(begun).map(finish).collect()
    }
}
