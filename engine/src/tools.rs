//! What the `keel` program needs of the engine beyond the library's API. It may change in any release.

pub use crate::bench::*;
use std::sync::Arc;

use crate::conversation::{Image, Message};
use crate::device::Policy;
pub use crate::device::withhold_secrets;
pub use crate::doctor::unstable::*;
pub use crate::environment::{home, variable};
use crate::error::{Error, Problem, ProblemKind, Result};
use crate::format::Source;
pub use crate::format::{Stamp, has_header, holds_a_projector, model_files, survive_truncation};
use crate::generate::Request;
pub use crate::generate::{Halt, MAX_TOOLS};
pub use crate::model::ModelCard;
use crate::model::{Inspection, LoadOptions, Model, ModelInfo, Tokenizer};

/// Checks the options and their environment variables, as loading would, and touches no device.
pub fn validate(options: &LoadOptions) -> Result<()> {
    options.validate()
}

/// Loads a model that shares its devices with others.
///
/// When its KV cache cannot grow, `evict` is given the devices' names in [`Placement`](crate::Placement). It unloads
/// another model from one of them, and says whether there was one. `on_fault` is told the cause of each fault, those of
/// the load too.
pub fn load_among_others(
    source: Source,
    options: &LoadOptions,
    evict: impl Fn(&[String]) -> bool + Send + Sync + 'static,
    on_fault: impl Fn(&str) + Send + Sync + 'static,
) -> Result<Model> {
    let mut policy = Policy::new(&options.device)?;
    policy.evict = Arc::new(evict);
    policy.on_fault = Arc::new(on_fault);
    Model::load_under(source.0, options, policy)
}

/// The most requests that run at once.
pub fn max_running(options: &LoadOptions) -> usize {
    options.running()
}

/// The files as they are now. It is not [the same](are_same_files) as they are after a change, and does not load then.
pub fn stamped(source: Source) -> Source {
    source.stamped()
}

/// What stops the model for good, and tells why it was stopped.
pub fn halt(model: &Model) -> &Halt {
    model.halt()
}

/// A problem with a model's files that the caller has found.
pub fn problem(kind: ProblemKind, cause: String, remedy: String) -> Problem {
    Problem::new(kind, cause, remedy)
}

/// The error of the model `name`, which has these problems.
pub fn refusal(name: &str, problems: Vec<Problem>) -> Error {
    Error::Model { path: name.into(), problems }
}

/// Checks what can be checked of a request without a model.
pub fn validate_request(request: &Request) -> Result<()> {
    request.validate()
}

/// Makes `next` a part of the turn `message`.
pub fn absorb(message: &mut Message, next: &Message) {
    message.absorb(next);
}

/// Where an image is [placed](Image::at).
pub fn offset(image: &Image) -> usize {
    image.offset
}

/// An image in a message, which this text replaces if it turns out to be damaged.
pub fn with_stand_in(mut image: Image, text: String) -> Image {
    image.stand_in = Some(text);
    image
}

/// Decodes an image, to find what a model would refuse it for.
pub fn check_image(image: &Image) -> Result<()> {
    crate::imaging::decode(image.bytes()).map(drop).map_err(|cause| cause.of(image.name.escape_debug()))
}

/// Whether a file's header is that of an image within the limits. No pixel is decoded.
pub fn is_image(file: &[u8]) -> bool {
    crate::imaging::measure(file).is_ok()
}

/// The model with a draft that it loads without, if that cannot serve. Ollama stores kinds that Keel does not run.
pub fn with_optional_draft(source: Source, draft: Source) -> Source {
    source.drafted_by(draft, true)
}

/// Checks that its draft model, if it has one, can draft for it.
pub fn check_draft(source: &Source) -> Result<()> {
    crate::model::check_draft(&source.0)
}

/// Whether both are the same files, whatever their names.
pub fn are_same_files(one: &Source, other: &Source) -> bool {
    one.has_the_files_of(other)
}

/// The text that a request's input becomes, and its tokens, before any are dropped to fit the context.
pub fn render(model: &Model, request: &Request) -> Result<(String, Vec<u32>)> {
    model.render(request)
}

/// The tokens that end an answer.
pub fn end_tokens(model: &Model) -> &[u32] {
    model.end_tokens()
}

/// How a template spells the BOS and EOS tokens.
pub fn markers(tokenizer: &Tokenizer) -> [String; 2] {
    tokenizer.inner().markers()
}

/// Checks what can be checked of a model whose files of weights each [hold their header](has_header), and perhaps no more.
pub fn check_headers(source: Source) -> Result<()> {
    ModelInfo::read(source.headers_only()).map(drop)
}

/// Whether the template that will write the request names this variable.
pub fn template_reads(model: &Model, request: &Request, variable: &str) -> bool {
    model.reads(request, variable)
}

/// For a model that will be given another chat template than its own.
pub fn ignoring_template(inspection: Inspection) -> Inspection {
    inspection.ignoring_template()
}

/// Logs the repairs and warnings of a model that will run, or gives every problem of one that will not.
pub fn accept(inspection: Inspection) -> Result<ModelInfo> {
    inspection.accept()
}
