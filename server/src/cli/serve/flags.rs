//! The flags that `keel serve` shares with llama-server.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use keel_engine::tools::ModelCard;
use keel_engine::{KvCache, LoadOptions, ModelInfo, Task};

use crate::api::{LLAMA_DEFAULTS, as_options};
use crate::cli::{Failure, resolve, text_file};
use crate::environment::variable;
use crate::store::{Entry, HubOptions, Name};
use crate::{catalog, settings};

const LLAMA_PORT: u16 = 8080;
/// As GGUF numbers them.
const POOLINGS: [&str; 5] = ["none", "mean", "cls", "last", "rank"];
const CHAT_ML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}<|im_start|>assistant\n\n";

#[derive(Args)]
#[command(group(ArgGroup::new("only").args(["model", "hf_repo"])))]
pub(super) struct Flags {
    /// Serve only this model, on port 8080: it is loaded at once, stays loaded, and answers to any name
    #[arg(short, long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// The same, from Hugging Face
    #[arg(long, value_name = "OWNER/REPO[:QUANT]")]
    hf_repo: Option<String>,
    /// The file to take of that repository
    #[arg(long, value_name = "FILE", requires = "hf_repo")]
    hf_file: Option<String>,
    /// The token for it [default: HF_TOKEN, else the one that `hf auth login` saved]
    #[arg(long, value_name = "TOKEN")]
    hf_token: Option<String>,
    /// Download nothing
    #[arg(long)]
    offline: bool,
    /// The name that replies give that model
    #[arg(short, long, value_name = "NAME", requires = "only")]
    alias: Option<String>,
    /// LoRA adapters to apply to it
    #[arg(long, value_name = "FILE", value_delimiter = ',', requires = "only")]
    lora: Vec<PathBuf>,
    /// Its image encoder, as llama.cpp's mmproj file
    #[arg(long, value_name = "FILE", requires = "only")]
    mmproj: Option<PathBuf>,
    /// A smaller model of the same family, to draft its tokens: a file, a folder or a name
    #[arg(long, value_name = "MODEL", requires = "only")]
    draft: Option<PathBuf>,
    /// The same, from Hugging Face
    #[arg(long, value_name = "OWNER/REPO[:QUANT]", requires = "only", conflicts_with = "draft", hide = true)]
    hf_repo_draft: Option<String>,
    /// Scale down an image that would take more tokens [default: KEEL_MAX_IMAGE_TOKENS, else the model's own]
    #[arg(long, value_name = "COUNT")]
    image_max_tokens: Option<usize>,
    /// Refuse it unless it pools its embeddings so
    #[arg(long, value_parser = POOLINGS, hide = true)]
    pooling: Option<String>,
    /// The address to listen on
    #[arg(long)]
    host: Option<String>,
    /// The port to listen on
    #[arg(long)]
    port: Option<u16>,
    /// Keys that clients must send one of. Other users can see a command line, and not KEEL_API_KEY
    #[arg(long, value_name = "KEY", value_delimiter = ',', allow_hyphen_values = true)]
    api_key: Vec<String>,
    /// A file with one such key on each line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// The most layers to put on GPUs [default: as many as fit]
    #[arg(long, value_name = "COUNT")]
    gpu_layers: Option<usize>,
    /// The most requests to run at once [default: KEEL_NUM_PARALLEL, else 8]
    #[arg(long, value_name = "COUNT")]
    parallel: Option<usize>,
    /// The KV cache's type, f16 or q8_0 [default: KEEL_KV_CACHE_TYPE, else f16]
    #[arg(long, value_name = "TYPE")]
    kv_cache: Option<KvCache>,
    /// A Jinja chat template, or chatml, in place of each model's own
    #[arg(long, value_name = "TEMPLATE")]
    chat_template: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "chat_template")]
    chat_template_file: Option<PathBuf>,
}

impl Flags {
    fn has_only_model(&self) -> bool {
        self.model.is_some() || self.hf_repo.is_some()
    }

    pub(super) fn amend(&self, mut options: LoadOptions) -> Result<LoadOptions, Failure> {
        options.gpu_layers = self.gpu_layers;
        options.parallel = self.parallel.or(options.parallel);
        options.max_image_tokens = self.image_max_tokens.or(options.max_image_tokens);
        options.kv_cache = self.kv_cache.unwrap_or(options.kv_cache);
        let given =
            self.chat_template.as_deref().map(|given| if given == "chatml" { CHAT_ML } else { given });
        options.chat_template =
            self.chat_template_file.as_deref().map(text_file::read).transpose()?.or(given.map(String::from));
        Ok(options)
    }

    pub(super) fn address(&self) -> Result<(String, u16), Failure> {
        let (host, port) = if self.has_only_model() {
            settings::own_address(LLAMA_PORT)?
        } else {
            settings::listen_address()?
        };
        Ok((
            self.host.as_deref().map_or(host, |host| host.trim_matches(['[', ']']).into()),
            self.port.unwrap_or(port),
        ))
    }

    /// llama-server's variables count too, or a command line that relies on them would start a server with no key.
    pub(super) fn keys(&self) -> Result<Vec<String>, Failure> {
        let inherited = |name: &str| variable(name).filter(|_| self.has_only_model());
        let mut keys = self.api_key.clone();
        keys.extend(inherited("LLAMA_API_KEY").iter().flat_map(|keys| keys.split(',')).map(String::from));
        if let Some(path) =
            self.api_key_file.clone().or(inherited("LLAMA_ARG_API_KEY_FILE").map(PathBuf::from))
        {
            let text = text_file::read(&path)?;
            let listed: Vec<_> = text
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .collect();
            if listed.is_empty() {
                return Err(Failure::Other(format!("{} has no key; put one on each line", path.display())));
            }
            keys.extend(listed.into_iter().map(String::from));
        }
        let keys: Vec<String> = keys.iter().map(|key| key.trim().into()).collect();
        if keys.iter().any(String::is_empty) {
            return Err(Failure::Other(
                "an API key is empty; give it a secret, or leave --api-key out".into(),
            ));
        }
        Ok(keys)
    }

    /// The model of `-m` or `-hf`, and the name that replies give it.
    pub(super) fn only_model(&self) -> Result<Option<(Entry, String)>, Failure> {
        let (mut entry, name) = match (&self.model, &self.hf_repo) {
            (Some(path), _) => match resolve::stored(path)? {
                Some(entry) => (entry, path.to_string_lossy().into()),
                None => (catalog::checked_entry(path)?, file_name(path)),
            },
            (None, Some(repository)) => (self.pulled(repository, self.hf_file.as_ref())?, repository.clone()),
            (None, None) => return Ok(None),
        };
        let alias = self
            .alias
            .as_deref()
            .and_then(|names| names.split(',').map(str::trim).find(|name| !name.is_empty()));
        if let Some(alias) = alias {
            entry.name = Name::parse(alias).unwrap_or_else(|| Name::from_stem(alias));
        }
        if !self.lora.is_empty() || self.mmproj.is_some() {
            entry.source = self.mmproj.iter().fold(entry.source, keel_engine::Source::with_projector);
            entry.source =
                self.lora.iter().fold(entry.source, |source, adapter| source.with_adapter(adapter));
            ModelInfo::read(entry.source.clone())?;
        }
        entry.source = match &self.hf_repo_draft {
            Some(repository) => entry.source.with_draft(self.pulled(repository, None)?.source),
            None => resolve::with_draft(entry.source, self.draft.as_deref())?,
        };
        entry.recipe.parameters =
            as_options(LLAMA_DEFAULTS).into_iter().chain(entry.recipe.parameters).collect();
        self.pooling.iter().try_for_each(|pooling| require_pooling(&entry, pooling))?;
        Ok(Some((entry, alias.map_or(name, String::from))))
    }

    fn pulled(&self, repository: &str, file: Option<&String>) -> Result<Entry, Failure> {
        let name = Name::parse(&format!("hf.co/{repository}")).filter(|name| name.hub_repository().is_some());
        let name = name.ok_or_else(|| {
            Failure::Other(format!("{repository:?} is not a name; give -hf OWNER/REPO[:QUANT]"))
        })?;
        let name = file.map_or(name.clone(), |file| name.tagged_for(file));
        if self.offline && settings::store()?.find(&name)?.is_none() {
            return Err(Failure::Other(format!("{name} is not stored; start once without --offline")));
        }
        resolve::from_hub(
            name,
            HubOptions { token: self.hf_token.clone(), file: file.cloned(), prefers_gguf: true },
        )
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// Keel pools as a model's files say, and any other way gives other vectors.
fn require_pooling(entry: &Entry, asked: &str) -> Result<(), Failure> {
    let card = ModelCard::read(entry.source.clone(), None, false)?;
    let named = card.metadata.iter().find(|(key, _)| key.ends_with(".pooling_type"));
    let own = match card.info.task {
        Task::Rerank => Some("rank"),
        Task::Embed => named.and_then(|(_, number)| POOLINGS.get(number.as_u64()? as usize).copied()),
        _ => Some("no embeddings"),
    };
    match own {
        Some(own) if own != asked => Err(Failure::Other(format!(
            "--pooling is {asked}, and the model's files call for {own}; Keel pools only as they say, so leave the flag out"
        ))),
        Some(_) => Ok(()),
        None => {
            log::warn!("--pooling has no effect: Keel pools as the model's files say");
            Ok(())
        }
    }
}
