//! `/metrics`, for Prometheus and for the page.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Shared;
use crate::models::{Served, Worker};

type Labels = Vec<(&'static str, String)>;
type Sum = Counter<f64, AtomicU64>;

/// From 1 ms to 12 minutes, each bucket half as long again as the one before.
fn durations() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 1.5, 34).map(|seconds| (seconds * 1e4).round() / 1e4))
}

macro_rules! model_metrics {
    ($($name:ident: $kind:ident = $new:expr, $help:literal;)*) => {
        #[derive(Clone)]
        pub struct ModelMetrics { $(pub $name: $kind,)* }

        struct Families { $($name: Family<Labels, $kind>,)* }

        impl Families {
            fn register(registry: &mut Registry) -> Families {
                $(
                    let $name = Family::new_with_constructor($new as fn() -> $kind);
                    registry.register(stringify!($name), $help, $name.clone());
                )*
                Families { $($name,)* }
            }

            fn labeled(&self, labels: &Labels) -> ModelMetrics {
                ModelMetrics { $($name: self.$name.get_or_create_owned(labels),)* }
            }
        }
    };
}

model_metrics! {
    request_seconds: Histogram = durations, "The time from a request's arrival to the end of its answer";
    time_to_first_token_seconds: Histogram = durations, "The time from a request's arrival to its first text";
    requests_running: Gauge = Gauge::default, "Requests that are being computed";
    requests_waiting: Gauge = Gauge::default, "Requests that wait in the queue";
    prompt_tokens: Counter = Counter::default, "Tokens of prompts and other inputs";
    cached_tokens: Counter = Counter::default, "Tokens of prompts that were found in the cache";
    generated_tokens: Counter = Counter::default, "Tokens that were generated";
    inputs: Counter = Counter::default, "Texts, images or sets of tensors that were computed in batches";
    batches: Counter = Counter::default, "The batches that those inputs were computed in";
    audio_seconds: Sum = Sum::default, "Sound that was transcribed";
    cache_pages: Gauge = Gauge::default, "Pages that the key-value cache has grown to";
    cache_pages_in_use: Gauge = Gauge::default, "Pages that requests hold";
    cache_pages_cached: Gauge = Gauge::default, "Free pages that still hold a prefix for reuse";
    preemptions: Counter = Counter::default, "Times that a request gave up its pages, to be computed again";
}

pub struct Metrics {
    registry: Registry,
    families: Families,
    responses: Family<Labels, Counter>,
    pub connections: Gauge,
    body_bytes: Gauge,
}

impl Metrics {
    pub fn new() -> Metrics {
        let mut registry = Registry::with_prefix("tegula");
        let (responses, connections, body_bytes) = (Family::default(), Gauge::default(), Gauge::default());
        registry.register("requests", "Requests that were answered", responses.clone());
        registry.register("connections", "Open connections", connections.clone());
        registry.register("body_bytes", "Memory that requests and unsent answers hold", body_bytes.clone());
        Metrics { families: Families::register(&mut registry), registry, responses, connections, body_bytes }
    }

    pub fn of_model(&self, name: &str) -> ModelMetrics {
        self.families.labeled(&vec![("model", name.to_owned())])
    }

    /// `route` is one of a fixed few, so that no client can add to the metrics without end.
    pub fn count_response(&self, route: &str, status: StatusCode) {
        self.responses.get_or_create(&vec![("route", route.to_owned()), ("status", status.as_str().to_owned())]).inc();
    }
}

/// Sets the figures that are kept elsewhere.
fn refresh(Served { workers, queue, metrics, .. }: &Served) {
    if let [Worker::Generate(generator)] = &workers[..] {
        let usage = generator.usage();
        metrics.requests_running.set(usage.running as i64);
        metrics.cache_pages.set(usage.pages as i64);
        metrics.cache_pages_in_use.set(usage.pages_in_use as i64);
        metrics.cache_pages_cached.set(usage.pages_cached as i64);
        metrics.preemptions.inner().store(usage.preemptions, Relaxed);
    }
    metrics.requests_waiting.set((queue.taken() as i64 - metrics.requests_running.get()).max(0));
}

pub async fn report(State(shared): State<&'static Shared>, headers: HeaderMap) -> Response {
    shared.models.get().iter().flat_map(|models| models.iter()).for_each(refresh);
    shared.metrics.body_bytes.set(shared.memory.held() as i64);
    let mut text = String::new();
    encode(&mut text, &shared.metrics.registry).expect("a string can be written to");
    // The text is valid in both formats, and a browser shows only the older.
    let accepted = headers.get(header::ACCEPT).and_then(|types| types.to_str().ok()).unwrap_or_default();
    let format = match accepted.contains("application/openmetrics-text") {
        true => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        false => "text/plain; version=0.0.4; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, format)], text).into_response()
}
