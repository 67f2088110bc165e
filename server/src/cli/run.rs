//! `keel run`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use clap::Args;
use keel_engine::{Error, Event, FinishReason, Input, Message, Model, Request, Summary};

use super::{Failure, Placement, chat, resolve, terminal};

const INTERRUPT_CHECKS: Duration = Duration::from_millis(50);

#[derive(Args)]
pub(super) struct Run {
    /// A GGUF file, a safetensors folder, hf.co/OWNER/REPO[:QUANT], or a stored model's name
    model: PathBuf,
    /// What to ask. Piped input goes before it
    prompt: Vec<String>,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    supplied: resolve::Supplied,
    /// Instructions for the model
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// How freely tokens are drawn; 0 always takes the likeliest [default: 0.8]
    #[arg(long, allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// The most tokens to generate [default: until the model stops or the context is full]
    #[arg(long, value_name = "TOKENS")]
    max_tokens: Option<usize>,
    /// Makes the answer repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// Report the kernels in use, token counts and speeds on standard error
    #[arg(long)]
    verbose: bool,
}

impl Run {
    pub(super) fn run(self) -> Result<(), Failure> {
        let source = self.supplied.apply(resolve::source(&self.model)?);
        let prompt = self.whole_prompt()?;
        let started = Instant::now();
        let model = Model::load_with(source, &self.placement.load_options()?)?;
        if self.verbose {
            log::info!(
                "kernels: {}",
                Some(model.device().kernels.join(", "))
                    .filter(|list| !list.is_empty())
                    .unwrap_or("none".into())
            );
            log::info!("load: {:.2?}", started.elapsed());
        }
        let system = Vec::from_iter(self.system.clone().map(Message::system));
        let input = match prompt {
            None => return chat::chat(&self, &model, system),
            Some(prompt) if system.is_empty() && !model.info().has_template => Input::Text(prompt),
            Some(prompt) => Input::Chat([system, vec![Message::user(prompt)]].concat()),
        };
        self.answer(&model, input, &AtomicBool::new(false)).map(drop)
    }

    /// None if the user is at a terminal and gave no prompt.
    fn whole_prompt(&self) -> Result<Option<String>, Failure> {
        let typed = self.prompt.join(" ");
        if io::stdin().is_terminal() {
            return Ok(Some(typed).filter(|_| !self.prompt.is_empty()));
        }
        let piped = encoding_rs::UTF_8.decode(&terminal::read_input()?).0.replace("\r\n", "\n");
        let parts: Vec<&str> =
            [piped.trim_end(), &typed].into_iter().filter(|part| !part.is_empty()).collect();
        if parts.is_empty() {
            return Err(Failure::Other(
                "the prompt is empty; give one as an argument or on standard input".into(),
            ));
        }
        Ok(Some(parts.join("\n\n")))
    }

    /// Prints the answer as it comes, until it ends or `interrupted` is set, and gives its text.
    pub(super) fn answer(
        &self,
        model: &Model,
        input: Input,
        interrupted: &AtomicBool,
    ) -> Result<String, Failure> {
        let mut request = Request::new(input);
        request.sampling.temperature = self.temperature.unwrap_or(request.sampling.temperature);
        (request.sampling.seed, request.max_tokens) = (self.seed, self.max_tokens);
        let (sender, events) = mpsc::channel();
        let _ticket = model.submit(request, move |event| drop(sender.send(event)))?;

        let mut text = String::new();
        let ending = loop {
            match events.recv_timeout(INTERRUPT_CHECKS) {
                _ if interrupted.load(Ordering::Relaxed) => break Ok(None),
                Ok(Ok(Event::Done(summary))) => break Ok(Some(summary)),
                Ok(Ok(event)) => {
                    terminal::print(event.text())?;
                    text += event.text();
                }
                Ok(Err(error)) => break Err(error),
                Err(RecvTimeoutError::Disconnected) => break Err(Error::Stopped),
                Err(RecvTimeoutError::Timeout) => {}
            }
        };
        if ending.is_ok() || !text.is_empty() {
            terminal::print("\n")?;
        }
        ending?.inspect(|summary| self.report(summary));
        Ok(text)
    }

    fn report(&self, summary: &Summary) {
        let (prompt, answer) = (summary.prompt_tokens, summary.answer_tokens());
        if summary.reason == FinishReason::Length && self.max_tokens != Some(answer) {
            log::warn!("the answer was cut short, because the context is full; raise --context");
        }
        if self.verbose {
            log::info!(
                "prompt: {prompt} tokens, {:.1} tokens/s",
                prompt as f64 / summary.prompt_time.as_secs_f64()
            );
            // The first token comes out of the prompt's last step.
            let rate = (answer - 1) as f64 / summary.answer_time.as_secs_f64().max(1e-9);
            log::info!("answer: {answer} tokens, {rate:.1} tokens/s");
        }
    }
}
