//! What Keel's HTTP clients and its server have in common.

use std::error::Error;

/// The release of Ollama that Keel stands in for. Clients compare it to see what they may ask for.
pub const OLLAMA_VERSION: &str = "0.24.0";

pub fn choose_cryptography() {
    // This fails only if it was done before.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// reqwest keeps the reason, such as a refused connection, at the end of a chain of errors.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    let bare = |error: &(dyn Error + 'static)| {
        let words = error.to_string();
        let url = error.downcast_ref().and_then(reqwest::Error::url);
        url.map_or(words.clone(), |url| words.replace(url.as_str(), &url.origin().ascii_serialization()))
    };
    chain.map(bare).collect::<Vec<_>>().join(": ")
}
