//! Embeddings and reranking over HTTP, against what `transformers` computed.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Home, Server, fixture, merged, read_json, run};

fn serve() -> (Server, Value) {
    let home = Home::new();
    let server =
        Server::from(home.keel().args(["serve", "encoders/bert", "encoders/reranker", "llama.gguf"]));
    (server.owning(home), read_json(&fixture("encoders/answers.json")))
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_close(found: &Value, expected: &Value) {
    let (found, expected) = (numbers(found), numbers(expected));
    let is_close = found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 0.005);
    assert!(found.len() == expected.len() && is_close, "{found:?} is not {expected:?}");
}

#[test]
fn every_route_gives_the_vectors_in_order() {
    let (server, answers) = serve();
    let (texts, vectors) = (answers["bert"]["texts"].as_array().unwrap(), &answers["bert"]["vectors"]);
    let request = json!({ "model": "bert", "input": texts.iter().cycle().take(39).collect::<Vec<_>>(), "prompt": texts[1] });
    let [native, openai] = ["/api/embed", "/v1/embeddings"].map(|route| server.ok(route, &request));
    for index in 0..39 {
        assert_close(&native["embeddings"][index], &vectors[index % texts.len()]);
        assert_close(&openai["data"][index]["embedding"], &vectors[index % texts.len()]);
    }
    assert_close(&server.ok("/api/embeddings", &request)["embedding"], &vectors[1]);
    let printed =
        run(Home::new().keel().args(["run", "encoders/bert", texts[1].as_str().unwrap()])).succeeded();
    assert_close(&printed.parse().unwrap(), &vectors[1]);

    let short =
        server.ok("/v1/embeddings", merged(request, json!({ "dimensions": 5, "encoding_format": "base64" })));
    let bytes = BASE64_STANDARD.decode(short["data"][0]["embedding"].as_str().unwrap()).unwrap();
    let leading = &numbers(&vectors[0])[..5];
    let length = leading.iter().map(|value| value * value).sum::<f64>().sqrt();
    let decoded = bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
    assert_close(&decoded, &leading.iter().map(|value| value / length).collect());
}

#[test]
fn documents_are_ordered_by_their_scores() {
    let (server, answers) = serve();
    let case = &answers["reranker"];
    let mut expected: Vec<_> = numbers(&case["scores"]).into_iter().enumerate().collect();
    expected.sort_by(|a, b| b.1.total_cmp(&a.1));
    let request =
        json!({ "model": "reranker", "query": case["query"], "documents": case["texts"], "top_n": 3 });
    let results = server.ok("/v1/rerank", request)["results"].take();
    for (rank, (index, logit)) in expected[..3].iter().enumerate() {
        assert_eq!(
            [&results[rank]["index"], &results[rank]["document"]["text"]],
            [&json!(index), &case["texts"][index]]
        );
        assert_close(&json!([results[rank]["relevance_score"]]), &json!([1.0 / (1.0 + (-logit).exp())]));
    }
    assert_eq!(results.get(3), None);
}

#[test]
fn what_cannot_be_embedded_is_refused_and_what_is_cut_is_counted() {
    let server = serve().0;
    let long = json!({ "model": "bert", "input": "! ".repeat(600) });
    let reply = server.ok("/api/embed", merged(long.clone(), json!({ "truncate": true })));
    assert_eq!([&reply["prompt_eval_count"], &reply["truncated_tokens"]], [512, 90]);
    server.refuses("/v1/embeddings", &long, 400, "has 602 tokens and the context holds 512");
    server.refuses("/api/embed", &long, 400, "set truncate");
    server.refuses(
        "/api/embeddings",
        json!({ "model": "bert", "prompt": long["input"] }),
        400,
        "has 602 tokens",
    );
    server.refuses(
        "/v1/embeddings",
        json!({ "model": "bert", "input": [[15339]] }),
        400,
        "check_embedding_ctx_length=False",
    );
    server.refuses(
        "/api/embed",
        json!({ "model": "llama", "input": "a" }),
        400,
        "does not support embeddings",
    );
    server.refuses(
        "/api/generate",
        json!({ "model": "bert", "prompt": "a" }),
        400,
        "does not support generate",
    );
    assert_eq!(server.ok("/api/show", json!({ "model": "bert" }))["capabilities"], json!(["embedding"]));
}

#[test]
fn a_long_document_gets_its_best_chunks_score_and_what_is_cut_is_said() {
    let server = serve().0;
    let ask = |route, query: &str, documents: &[&str], more| {
        server.ok(route, merged(json!({ "model": "reranker", "query": query, "documents": documents }), more))
    };
    let best = |reply: &Value| reply["results"][0]["relevance_score"].as_f64().unwrap();
    // With a query of one token and three around the pair, a chunk has 508.
    let chunks = ["! ".repeat(508), "? ".repeat(508), ", ".repeat(90)];
    let chunks = chunks.each_ref().map(String::as_str);
    let whole = chunks.concat();
    for route in ["/v1/rerank", "/v2/rerank"] {
        let reply = ask(route, ".", &[&whole], json!({}));
        assert!((best(&reply) - best(&ask(route, ".", &chunks, json!({})))).abs() < 1e-4);
        assert_eq!(reply["meta"]["warnings"], Value::Null);
    }
    let cut = ask("/v2/rerank", ".", &[&whole], json!({ "max_tokens_per_doc": 508 }));
    assert!((best(&cut) - best(&ask("/v2/rerank", ".", &chunks[..1], json!({})))).abs() < 1e-4);
    assert_eq!(cut["results"][0]["truncated_tokens"], 598);
    assert_eq!(cut["meta"]["warnings"], json!(["the last 598 tokens of document 0 were cut"]));
    assert_eq!(
        ask("/v2/rerank", &whole, &["!"], json!({}))["results"][0]["truncated_query_tokens"],
        1106 - 254
    );

    let long = json!({ "model": "reranker", "query": ".", "documents": [whole] });
    server.refuses("/rerank", &long, 400, "exceed_context_size_error");
    assert!(
        server.refuses("/v2/rerank", merged(long, json!({ "documents": [] })), 400, "documents")["message"]
            .is_string()
    );
}
