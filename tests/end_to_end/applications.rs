//! The library inside an application: assets in memory, a frame loop, async code and a shared device.

use std::io::{self, Cursor, Read};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::StreamExt;
use keel_engine::tools::TOLERANCE;
use keel_engine::{
    Error, Event, Image, LoadStage, Message, Model, ReadAt, Request, SharedDevice, Source, WorkerCommand,
    wgpu,
};

use crate::answers::{check_one, named, options};
use crate::support::{eventually, fixture, skip_for_want_of_a_gpu};

/// An asset in an archive starts at any byte.
struct Unaligned(Arc<[u8]>);

impl AsRef<[u8]> for Unaligned {
    fn as_ref(&self) -> &[u8] {
        &self.0[1..]
    }
}

fn asset(name: &str) -> Unaligned {
    Unaligned([vec![0], std::fs::read(fixture(name)).unwrap()].concat().into())
}

fn assets(folder: &str, start: &str) -> Source {
    let names =
        fixture(folder).read_dir().unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    let names =
        names.map(|entry| entry.file_name().into_string().unwrap()).filter(|name| name.starts_with(start));
    Source::from_files_in_memory(folder, names.map(|name| (name.clone(), asset(&format!("{folder}/{name}")))))
}

/// It fails once it has been read this many times.
struct Entry(Vec<u8>, Arc<AtomicUsize>);

impl ReadAt for Entry {
    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let left = self.1.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        left.map_err(|_| io::Error::other("the disc was ejected"))?;
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

fn entry(bytes: Vec<u8>, reads: &Arc<AtomicUsize>) -> Source {
    Source::from_readers("entry", [("entry".into(), Entry(bytes, Arc::clone(reads)))])
}

#[test]
fn a_reader_that_fails_at_any_point_gives_its_error_and_no_answer() {
    let (bytes, reads) =
        (std::fs::read(fixture("llama.gguf")).unwrap(), Arc::new(AtomicUsize::new(usize::MAX)));
    let answer = |device| {
        Model::load_with(entry(bytes.clone(), &reads), &options(device, ""))?.generate(greedy())?.into_text()
    };
    let whole = answer("cpu").unwrap();
    let count = usize::MAX - reads.load(Ordering::Relaxed);
    assert_eq!(whole, text(&on_the_cpu(fixture("llama.gguf"))));
    for allowed in (0..count).rev().step_by(count / 12) {
        reads.store(allowed, Ordering::Relaxed);
        let error = answer("cpu").unwrap_err();
        assert!(
            matches!(error, Error::Model { .. }) && error.to_string().contains("ejected"),
            "{allowed}: {error}"
        );
    }
}

#[test]
fn a_file_that_has_an_identity_is_searched_for_damage_only_once() {
    struct Known(Entry);
    impl ReadAt for Known {
        fn length(&self) -> u64 {
            self.0.length()
        }
        fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
            self.0.read_at(offset, buffer)
        }
        fn identity(&self) -> Option<String> {
            Some("the only one".into())
        }
    }
    let (cache, mut options) = (tempfile::tempdir().unwrap(), options("cpu", ""));
    options.device.cache = Some(cache.path().into());
    let reads = [(); 2].map(|()| {
        let left = Arc::new(AtomicUsize::new(usize::MAX));
        let file = Known(Entry(std::fs::read(fixture("llama.gguf")).unwrap(), Arc::clone(&left)));
        Model::load_with(Source::from_readers("entry", [("entry".into(), file)]), &options).unwrap();
        usize::MAX - left.load(Ordering::Relaxed)
    });
    assert!(reads[1] < reads[0], "{reads:?}");
}

fn greedy() -> Request {
    let mut request = Request::text("The harbour master kept a ledger of every ship");
    (request.max_tokens, request.sampling.temperature) = (Some(8), 0.0);
    request
}

fn text(model: &Model) -> String {
    model.generate(greedy()).unwrap().into_text().unwrap()
}

fn on_the_cpu(source: impl Into<Source>) -> Model {
    Model::load_with(source, &options("cpu", "")).unwrap()
}

#[test]
fn models_in_memory_answer_as_the_references_do() {
    let base = || Source::from_bytes("asset 17", asset("llama.gguf"));
    let cases = [
        ("llama.gguf", base()),
        ("mixed.gguf", Source::from_bytes("mixed.gguf", asset("mixed.gguf"))),
        ("mixed.gguf", entry(std::fs::read(fixture("mixed.gguf")).unwrap(), &Arc::new(usize::MAX.into()))),
        ("llama", assets("llama", "")),
        ("bert", assets("encoders/bert", "")),
    ];
    for (name, source) in cases {
        let mut expected = named(name);
        expected.source = source;
        ["cpu", "gpu"]
            .into_iter()
            .for_each(|device| drop(check_one(&expected, &options(device, ""), TOLERANCE)));
    }
    let adapted = text(&on_the_cpu(base().with_adapter(assets("architectures/lora", "")).with_draft(base())));
    assert_eq!(
        adapted,
        text(&on_the_cpu(Source::from(fixture("llama.gguf")).with_adapter(fixture("architectures/lora"))))
    );
}

#[test]
fn a_projector_in_memory_is_found_beside_its_model() {
    let seen = |source: Source| {
        let picture = Image::open(fixture("vision/pictures/64x64-a.png")).unwrap();
        let mut request = Request::chat([Message::user("What is it?").with_image(picture)]);
        (request.max_tokens, request.sampling.temperature) = (Some(4), 0.0);
        on_the_cpu(source).generate(request).unwrap().into_text().unwrap()
    };
    let files = ["model", "mmproj"].map(|name| format!("vision/gemma3/{name}.gguf"));
    let named = ["model.gguf", "mmproj.gguf"]
        .map(String::from)
        .into_iter()
        .zip(files.each_ref().map(|name| asset(name)));
    assert_eq!(
        seen(Source::from_files_in_memory("pair", named)),
        seen(Source::from(fixture(&files[0])).with_projector(fixture(&files[1])))
    );
}

#[test]
fn bytes_that_cannot_run_are_refused_by_name() {
    let whole = std::fs::read(fixture("llama.gguf")).unwrap();
    let refusal = |bytes: Vec<u8>, options| {
        Model::load_with(Source::from_bytes("asset 17", bytes), &options).unwrap_err().to_string()
    };
    // A sound model that was loaded before must not vouch for the next.
    on_the_cpu(Source::from_bytes("asset 17", whole.clone()));
    let mut unfinished = whole.clone();
    unfinished[whole.len() / 3..][..20_000].fill(0);
    for (bytes, words) in
        [(whole[..whole.len() / 2].to_vec(), "truncated"), (unfinished, "zero"), (Vec::new(), "")]
    {
        let message = refusal(bytes, options("cpu", ""));
        assert!(message.contains("asset 17") && message.contains(words), "{message}");
    }
    // These parts are of no model, which shows only once all have been read.
    for (start, words) in [("rows-", "the architecture \"none\""), ("rows-00001", "part 1 of 3")] {
        let message = Model::load_with(assets("files", start), &options("cpu", "")).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    let mut supervised = options("cpu", "");
    supervised.device.worker = Some(WorkerCommand::new(env!("CARGO_BIN_EXE_keel"), ["worker"]));
    assert!(refusal(whole, supervised).contains("a worker process cannot read"));
}

/// Gives each piece as it is sent.
struct Download(mpsc::Receiver<io::Result<Vec<u8>>>, Cursor<Vec<u8>>);

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.position() == self.1.get_ref().len() as u64 {
            self.1 = Cursor::new(self.0.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.1.read(buffer)
    }
}

#[test]
fn a_reader_shows_its_progress_and_can_be_cancelled_or_fail() {
    let begin = |length| {
        let (sender, pieces) = mpsc::sync_channel(0);
        let download = Download(pieces, Cursor::default());
        (sender, Model::begin_reading("download", download, length, &options("cpu", "")).unwrap())
    };
    let (sender, mut pending) = begin(Some(1 << 26));
    sender.send(Ok(vec![1; 3 << 20])).unwrap();
    eventually("it has read that", || pending.progress().done == 3 << 20);
    assert_eq!((pending.progress().stage, pending.progress().total), (LoadStage::Reading, Some(1 << 26)));
    assert!(pending.try_take().is_none());
    drop(pending);
    assert!((0..3).any(|_| sender.send(Ok(vec![1; 1 << 20])).is_err()));

    let (sender, pending) = begin(None);
    sender.send(Err(io::Error::other("the line dropped"))).unwrap();
    assert!(pending.wait().unwrap_err().to_string().contains("download: the line dropped"));
    assert!(begin(Some(u64::MAX)).1.wait().unwrap_err().to_string().contains("memory"));

    let (sender, mut pending) = begin(None);
    sender.send(std::fs::read(fixture("llama.gguf"))).unwrap();
    drop(sender);
    let mut model = None;
    eventually("it has loaded", || pending.try_take().map(|loaded| model = Some(loaded.unwrap())).is_some());
    assert_eq!(text(&model.unwrap()), text(&on_the_cpu(fixture("llama.gguf"))));
    assert!(pending.try_take().is_none());
}

#[test]
fn a_load_that_is_cancelled_while_it_probes_lets_go_and_blames_no_kernel() {
    if check_one(&named("llama.gguf"), &options("gpu", ""), TOLERANCE).is_none() {
        return;
    }
    let (cache, mut options, bytes) =
        (tempfile::tempdir().unwrap(), options("gpu", ""), asset("llama.gguf").0);
    options.device.cache = Some(cache.path().into());
    let begin =
        || Model::begin_loading(Source::from_bytes("asset", Unaligned(bytes.clone())), &options).unwrap();
    let pending = begin();
    eventually("it probes", || pending.progress().stage == LoadStage::Probing);
    drop(pending);
    eventually("it has let go of the bytes", || Arc::strong_count(&bytes) == 1);
    let verdicts = || {
        let files = cache.path().join("kernels").read_dir().into_iter().flatten();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>()
    };
    let (early, mut pending, mut model) = (verdicts(), begin(), None);
    while model.is_none() {
        std::thread::sleep(Duration::from_millis(10));
        model = pending.try_take();
    }
    let (status, progress) = (model.unwrap().unwrap().device(), pending.progress());
    assert!(
        2 * early < verdicts() && status.dropped_kernels.is_empty() && status.faults == 0,
        "{early} {status:?}"
    );
    assert!(
        progress.stage == LoadStage::Uploading && 2 * progress.done > progress.total.unwrap(),
        "{progress:?}"
    );
}

#[test]
fn a_frame_loop_and_a_stream_get_the_iterators_events() {
    let model = on_the_cpu(fixture("llama.gguf"));
    let (mut generation, mut polled) = (model.generate(greedy()).unwrap(), String::new());
    eventually("it has finished", || {
        generation.try_iter().for_each(|event| polled += event.unwrap().text());
        generation.is_finished()
    });
    assert_eq!((&polled, generation.try_iter().count()), (&text(&model), 0));

    let events: Vec<_> = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let model = Model::begin_loading(fixture("llama.gguf"), &options("cpu", "")).unwrap().await.unwrap();
        model.generate(greedy()).unwrap().into_stream().map(Result::unwrap).collect().await
    });
    assert_eq!(events.iter().map(Event::text).collect::<String>(), polled);
    assert!(matches!(events.last(), Some(Event::Done(_))));
}

#[test]
fn a_time_budget_cuts_steps_into_more_submissions_and_changes_no_answer() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let Ok(adapter) = runtime.block_on(instance.request_adapter(&Default::default())) else {
        return skip_for_want_of_a_gpu();
    };
    let (device, queue) = runtime.block_on(adapter.request_device(&Default::default())).unwrap();
    // The number of a submission shows only in its debugging form.
    let submitted = || -> u64 {
        format!("{:?}", queue.submit(None))
            .replace(|letter: char| !letter.is_ascii_digit(), "")
            .parse()
            .unwrap()
    };
    let shared = SharedDevice::from_wgpu_31(&adapter, &device, &queue);
    let counts = [shared.clone(), shared.with_time_budget(Duration::ZERO)].map(|shared| {
        let mut options = options("gpu", "");
        options.device.shared = Some(shared);
        let (model, before) = (Model::load_with(fixture("llama.gguf"), &options).unwrap(), submitted());
        assert_eq!((text(&model), model.device().faults), (text(&on_the_cpu(fixture("llama.gguf"))), 0));
        submitted() - before
    });
    assert!(counts[1] > 5 * counts[0], "{counts:?}");
}
