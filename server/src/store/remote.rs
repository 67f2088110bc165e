//! A hub or a registry. Its secret goes to its own origin and nowhere else, and into no message.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::blocking::{Client, Response};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, LOCATION};
use reqwest::redirect::Policy;

use crate::environment::variable;
use crate::http::{OLLAMA_VERSION, causes, choose_cryptography};

/// The longest wait for a connection, or for more of a body, unless `HF_HUB_DOWNLOAD_TIMEOUT` says.
const TIMEOUT_SECONDS: u32 = 30;
const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub(super) struct Remote {
    client: Client,
    /// Without the user and the password.
    base: Url,
    authorization: Option<HeaderValue>,
}

impl Remote {
    /// The mirror that a variable names, or else `default`.
    pub(super) fn named_by(name: &str, default: &str) -> Result<Self, String> {
        // The value is not quoted, since it may hold a password.
        let url = Url::parse(&variable(name).unwrap_or(default.into())).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()));
        Self::at(url.ok_or_else(|| format!("{name} must be an http(s) URL"))?)
    }

    pub(super) fn at(mut base: Url) -> Result<Self, String> {
        choose_cryptography();
        let timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        // Ollama's registry reads the version, to refuse models that are too new for it.
        let agent = format!("ollama/{OLLAMA_VERSION} keel/{}", env!("CARGO_PKG_VERSION"));
        let client = Client::builder().user_agent(agent).redirect(Policy::none());
        let client = client.timeout(Duration::from_secs(timeout.unwrap_or(TIMEOUT_SECONDS).into())).build();

        let login = format!("{}:{}", base.username(), base.password().unwrap_or_default());
        let _ = (base.set_username(""), base.set_password(None));
        let remote = Self { client: client.map_err(|error| causes(&error))?, base, authorization: None };
        match login.as_str() {
            ":" => Ok(remote),
            _ => remote.with("Basic", &BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)))),
        }
    }

    pub(super) fn with(&self, scheme: &str, secret: &str) -> Result<Self, String> {
        let unsendable = |_| "the token has a character that HTTP cannot carry; copy it again".to_string();
        let mut authorization = HeaderValue::from_str(&format!("{scheme} {secret}")).map_err(unsendable)?;
        authorization.set_sensitive(true);
        Ok(Self { authorization: Some(authorization), ..self.clone() })
    }

    pub(super) fn url<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    pub(super) fn has_secret(&self) -> bool {
        self.authorization.is_some()
    }

    pub(super) fn owns(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    /// Redirects are followed here, because reqwest withholds a secret only from the first hop to each other host.
    pub(super) fn get(&self, mut url: Url, headers: &HeaderMap) -> Result<Response, String> {
        let mut authorization = self.authorization.clone();
        for _ in 0..=MAX_REDIRECTS {
            authorization.take_if(|_| !self.owns(&url));
            let mut headers = headers.clone();
            headers.extend(authorization.clone().map(|secret| (AUTHORIZATION, secret)));
            // A redirect's query is often a signature.
            let failed = |error: reqwest::Error| {
                format!("{}: {}", url.origin().ascii_serialization(), causes(&error.without_url()))
            };
            let response = self.client.get(url.clone()).headers(headers).send().map_err(failed)?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(str::from_utf8(location.as_bytes()).ok()?).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(format!("the server redirects more than {MAX_REDIRECTS} times"))
    }
}

pub(super) const GATED: &str = "the repository is gated; accept its terms on its page at huggingface.co, \
    and log in with `hf auth login` or set HF_TOKEN";

pub(super) fn refusal(response: &Response) -> String {
    let status = response.status();
    let advice = match status.as_u16() {
        _ if response.headers().get("x-error-code").is_some_and(|code| code == "GatedRepo") => {
            return GATED.into();
        }
        401 | 403 => {
            "; check the name, and for a private or gated Hugging Face repository use `hf auth login` or HF_TOKEN"
        }
        404 => "; check the name",
        412 => "; the model needs a newer Ollama than Keel stands in for",
        _ => "",
    };
    format!("the server answered {status}{advice}")
}
