//! Which path leads where, and what happens to every request on its way.

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use serde_json::json;

use crate::error::{Error, Result};
use crate::{Shared, encoders, generation, http, metrics, models, page, speech, tensors};

pub fn router(shared: &'static Shared) -> Router {
    // These say nothing of the models. Probes have no key, and the page must load before it can ask for one.
    let open = page::FILES
        .iter()
        .fold(Router::new(), |router, (path, content_type, contents)| router.route(path, file(content_type, contents)))
        .route("/openapi.json", file("application/json", include_str!("openapi.json")))
        .route("/health", get(health))
        .route("/v2/health/live", get(async || http::json(&json!({"live": true}))))
        .route("/v2/health/ready", get(ready));
    let behind_key = Router::new()
        .route("/metrics", get(metrics::report))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*name}", get(models::describe))
        .route("/v1/chat/completions", post(generation::chat))
        .route("/v1/completions", post(generation::complete))
        .route("/v1/audio/transcriptions", post(speech::transcribe))
        .route("/v1/audio/translations", post(speech::translate))
        .route("/v1/embeddings", post(encoders::embed))
        .route("/v1/rerank", post(encoders::rerank))
        .route("/v1/classifications", post(encoders::classify))
        .route("/v1/detections", post(encoders::detect))
        .route("/v1/depths", post(encoders::estimate_depth))
        .route("/v1/tags", post(encoders::tag))
        .route("/v1/answers", post(encoders::answer))
        .route("/v2", get(tensors::describe_server))
        .route("/v2/repository/index", post(tensors::index))
        .route("/v2/models/{*path}", get(tensors::describe_model).post(tensors::infer))
        .route_layer(middleware::from_fn_with_state(shared, check_key));
    open.merge(behind_key)
        .method_not_allowed_fallback(async || {
            Error::new(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method")
        })
        .fallback(async || Error::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them"))
        .layer(shared.guard.cors())
        .layer(middleware::from_fn_with_state(shared, surround))
        .with_state(shared)
}

fn file(content_type: &'static str, contents: &'static str) -> MethodRouter<&'static Shared> {
    get(async move || ([(header::CONTENT_TYPE, content_type)], contents))
}

async fn health(State(shared): State<&'static Shared>) -> Result<Response> {
    shared.models().map(|_| http::json(&json!({"status": "ok"})))
}

async fn ready(State(shared): State<&'static Shared>) -> Result<Response> {
    shared.models().map(|_| http::json(&json!({"ready": true})))
}

async fn check_key(State(shared): State<&'static Shared>, request: Request, next: Next) -> Result<Response> {
    shared.guard.check_key(request.headers())?;
    Ok(next.run(request).await)
}

/// Checks where a request comes from, words any error, and counts the answer.
async fn surround(State(shared): State<&'static Shared>, request: Request, next: Next) -> Response {
    let (uri, route) = (request.uri().clone(), request.extensions().get::<MatchedPath>().cloned());
    let mut response = match shared.guard.check_sender(&uri, request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => error.response_for(uri.path()),
    };
    if let Some(error) = response.extensions_mut().remove::<Error>() {
        let mut headers = std::mem::take(response.headers_mut());
        headers.remove(header::CONTENT_LENGTH);
        response = error.response_for(uri.path());
        response.headers_mut().extend(headers);
    }
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(page::CONTENT_SECURITY_POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    shared.metrics.count_response(route.as_ref().map_or("other", MatchedPath::as_str), response.status());
    response
}
