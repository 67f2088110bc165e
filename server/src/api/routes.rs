//! Which handler serves each route. `web/openapi.json` describes them.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{any, delete, get, head, post};

use super::error::ApiError;
use super::{
    Server, anthropic, guard, health, llama, meter, observe, ollama, openai, page, rerank, tokens, vectors,
};

pub fn router(server: Arc<Server>) -> Router {
    let unsupported = |what: &'static str| {
        any(async move || {
            ApiError::new(StatusCode::NOT_IMPLEMENTED, format!("{what} is not supported by Keel"))
        })
    };
    let admit_change = from_fn_with_state(Arc::clone(&server.guard), guard::admit_change);
    let changes = Router::new()
        .route("/api/create", post(ollama::manage::create))
        .route("/api/pull", post(ollama::manage::pull))
        .route("/api/copy", post(ollama::manage::copy))
        .route("/api/delete", delete(ollama::manage::delete))
        .route("/api/prune", get(ollama::manage::unused).post(ollama::manage::prune))
        .route(
            "/api/blobs/{digest}",
            head(ollama::manage::has_blob)
                .post(ollama::manage::put_blob)
                .route_layer(from_fn(meter::meter_upload)),
        )
        .route_layer(from_fn_with_state(Arc::clone(&server), ollama::manage::require_store))
        .route_layer(admit_change.clone());
    Router::new()
        .route("/", get(page::files::home))
        .route("/assets/{file}", get(page::files::asset))
        .route("/page/markdown", post(page::markdown))
        .route("/page/highlight", post(page::highlight))
        .route("/page/doctor", post(page::start_checkup).route_layer(admit_change).get(page::checkup))
        .route("/openapi.json", get(page::files::description))
        .route("/health", get(health::health))
        .route("/health/ready", get(health::health))
        .route("/health/live", get(health::live))
        .route("/metrics", get(observe::metrics))
        .route("/api/version", get(ollama::models::version))
        .route("/api/status", get(ollama::models::status))
        .route("/api/tags", get(ollama::models::tags))
        .route("/api/ps", get(ollama::models::running))
        .route("/api/show", post(ollama::models::show))
        .route("/api/generate", post(ollama::generate))
        .route("/api/chat", post(ollama::chat))
        .route("/api/embed", post(vectors::embed))
        .route("/api/embeddings", post(vectors::embed_one))
        .route("/api/tokenize", post(tokens::tokenize))
        .route("/api/detokenize", post(tokens::detokenize))
        .merge(changes)
        .route("/api/push", unsupported("pushing a model"))
        .route("/api/me", unsupported("signing in to a cloud"))
        .route("/api/signout", unsupported("signing in to a cloud"))
        .route("/api/user/{*rest}", unsupported("signing in to a cloud"))
        .route("/api/experimental/{*rest}", unsupported("using a cloud's services"))
        .route("/v1/audio/{*rest}", unsupported("audio"))
        .route("/v1/images/{*rest}", unsupported("making images"))
        .route("/v1/models", get(openai::models))
        .route("/v1/models/{*name}", get(openai::model))
        .route("/v1/chat/completions", post(openai::chat::completions))
        .route("/v1/completions", post(openai::text::completions))
        .route("/v1/embeddings", post(vectors::embeddings))
        .route("/v1/health", get(health::health))
        .route("/v1/rerank", post(rerank::rerank))
        .route("/v1/reranking", post(rerank::rerank))
        .route("/v2/rerank", post(rerank::rerank))
        .route("/v1/responses", post(openai::responses::create))
        .route("/v1/responses/{id}", get(openai::responses::retrieve).delete(openai::responses::remove))
        .route("/v1/messages", post(anthropic::messages))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .route("/completion", post(llama::completion::complete))
        .route("/completions", post(llama::completion::either))
        .route("/infill", post(llama::completion::infill))
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
        .route("/apply-template", post(llama::apply_template))
        .route("/embedding", post(vectors::embedding))
        .route("/embeddings", post(vectors::either))
        .route("/rerank", post(rerank::rerank))
        .route("/reranking", post(rerank::rerank))
        .route("/props", get(llama::props))
        .route("/models", get(openai::models))
        .route("/models/{*name}", get(openai::model))
        .route("/chat/completions", post(openai::chat::completions))
        .route("/responses", post(openai::responses::create))
        .route("/responses/{id}", get(openai::responses::retrieve).delete(openai::responses::remove))
        .route("/slots", unsupported("showing slots"))
        .route("/slots/{id}", unsupported("saving a slot"))
        .route("/lora-adapters", unsupported("changing adapters while serving"))
        .fallback(async || (StatusCode::NOT_FOUND, "404 page not found"))
        .method_not_allowed_fallback(async || (StatusCode::METHOD_NOT_ALLOWED, "405 method not allowed"))
        .layer(from_fn_with_state(Arc::clone(&server), meter::meter))
        .layer(from_fn_with_state(Arc::clone(&server.guard), guard::admit))
        .layer(from_fn_with_state(Arc::clone(&server), observe::observe))
        .with_state(server)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    /// A parameter's name may differ between the router and the description.
    fn operation(method: &str, path: &str) -> String {
        format!("{method} {}", path.split('{').next().unwrap())
    }

    /// A `Router` cannot list its routes, so they are read from this file.
    #[test]
    fn the_routes_are_those_that_openapi_describes() {
        let source = include_str!("routes.rs").split("#[cfg(test)]").next().unwrap();
        let mut routed = BTreeSet::new();
        for call in source.split(".route(").skip(1).filter(|call| !call.contains("unsupported(")) {
            let path = call.split('"').nth(1).unwrap();
            let methods = ["get", "head", "post", "put", "patch", "delete"].into_iter();
            let methods: Vec<_> = methods.filter(|method| call.contains(&format!("{method}("))).collect();
            assert!(!methods.is_empty(), "{path} has no method");
            routed.extend(methods.into_iter().map(|method| operation(method, path)));
        }
        // What only the chat page uses is no part of the API.
        routed.retain(|operation| !operation.contains(" /assets/") && !operation.contains(" /page/"));

        let description: serde_json::Value =
            serde_json::from_str(include_str!("../../web/openapi.json")).unwrap();
        let mut described = BTreeSet::new();
        for (path, item) in description["paths"].as_object().unwrap() {
            described.extend(item.as_object().unwrap().keys().map(|method| operation(method, path)));
        }
        assert_eq!(routed, described);
    }
}
