//! A load that goes on in the background.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_channel::oneshot;

use super::{LoadOptions, Model};
use crate::device::Policy;
use crate::error::{Error, Problem, ProblemKind, Result};
use crate::format::Source;
use crate::platform;
use crate::progress::{LoadProgress, LoadStage, Meter};

/// Bytes to read between two looks at whether the load is still wanted.
const PIECE_BYTES: u64 = 1 << 20;

/// A model that is being loaded. Look at it in each frame, or await it. Dropping it cancels the load.
#[must_use = "dropping a pending model cancels its load"]
pub struct PendingModel {
    meter: Arc<Meter>,
    /// None once the result has been given.
    result: Option<oneshot::Receiver<Result<Model>>>,
}

impl Model {
    /// Like [`Model::load_with`], in the background. Only options that are not valid are refused here.
    pub fn begin_loading(source: impl Into<Source>, options: &LoadOptions) -> Result<PendingModel> {
        let source = source.into();
        PendingModel::begin(options, LoadProgress::default(), |_| Ok(source))
    }

    /// Like [`Model::begin_loading`], for a GGUF file that is first read into memory. Errors call it `name`.
    ///
    /// Give its `length` in bytes if that is known. Progress then has a total, and no more memory is taken than that.
    #[cfg(not(target_family = "wasm"))]
    pub fn begin_reading(
        name: &str,
        reader: impl Read + Send + 'static,
        length: Option<u64>,
        options: &LoadOptions,
    ) -> Result<PendingModel> {
        let (name, first) =
            (name.to_string(), LoadProgress { stage: LoadStage::Reading, done: 0, total: length });
        PendingModel::begin(options, first, move |meter| match read(reader, length, meter) {
            Ok(bytes) => Ok(Source::from_bytes(&name, bytes)),
            Err(error) => {
                let remedy = match error.kind() {
                    io::ErrorKind::OutOfMemory => "close other programs, or give the path of a file",
                    _ => "check where it is read from, and load it again",
                };
                let problems = vec![Problem::new(ProblemKind::Unreadable, error.to_string(), remedy)];
                Err(Error::Model { path: name.into(), problems })
            }
        })
    }
}

fn read(mut reader: impl Read, length: Option<u64>, meter: &Meter) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length.map_or(0, |length| length.try_into().unwrap_or(usize::MAX)))?;
    loop {
        match reader.by_ref().take(PIECE_BYTES).read_to_end(&mut bytes)? {
            0 => break,
            count => meter.add(LoadStage::Reading, count).map_err(|fault| io::Error::other(fault.detail))?,
        }
    }
    bytes.shrink_to_fit();
    Ok(bytes)
}

impl PendingModel {
    fn begin(
        options: &LoadOptions,
        first: LoadProgress,
        find: impl FnOnce(&Meter) -> Result<Source> + Send + 'static,
    ) -> Result<Self> {
        let (policy, options) = (Policy::new(&options.device)?, options.clone());
        let (meter, (sender, result)) = (Arc::clone(&policy.meter), oneshot::channel());
        *meter.progress() = first;
        let load = async move || {
            let Source(location) = find(&policy.meter)?;
            policy.meter.begin(LoadStage::Opening, None);
            Model::start(location, &options, policy).await
        };
        platform::spawn("keel-load", async move || drop(sender.send(load().await)))
            .map_err(Error::no_thread)?;
        Ok(Self { meter, result: Some(result) })
    }

    /// How far it has come. Uploads to a worker process are not counted.
    pub fn progress(&self) -> LoadProgress {
        *self.meter.progress()
    }

    /// The result, once: None before it is ready, and after it has been taken. This never waits.
    pub fn try_take(&mut self) -> Option<Result<Model>> {
        self.result.as_ref()?;
        match Pin::new(self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }

    /// Waits for the result.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(self) -> Result<Model> {
        pollster::block_on(self)
    }
}

impl Future for PendingModel {
    type Output = Result<Model>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(result) = &mut self.result else {
            return Poll::Ready(Err(Error::Invalid("the result of this load has been taken already".into())));
        };
        let result = std::task::ready!(Pin::new(result).poll(task));
        self.result = None;
        Poll::Ready(result.unwrap_or(Err(Error::Stopped)))
    }
}

impl Drop for PendingModel {
    fn drop(&mut self) {
        if self.result.is_some() {
            self.meter.cancel();
        }
    }
}
