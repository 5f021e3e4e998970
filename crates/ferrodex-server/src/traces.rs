//! Sends a span for each turn and each of its sends to the operator's collector, by OTLP over HTTP.
//!
//! The spans are made from a turn's log row once it has ended, so they can hold no content. The SDK queues them for a
//! thread of its own, and drops them when its queue is full, so a dead collector slows no turn.

use std::collections::HashMap;
use std::env;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use ferrodex_core::log::record::{LogRecord, LoggedError, SendRecord};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::http_clients::HttpClients;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stop waits for the last spans to be taken.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// Returns `None` unless the standard variables name a collector.
    pub(crate) fn from_environment(clients: &Arc<HttpClients>) -> Option<Self> {
        let set = |name: &str| env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|it| !it.is_empty());
        let otlp = |key: &str| {
            set(&format!("OTEL_EXPORTER_OTLP_TRACES_{key}")).or_else(|| set(&format!("OTEL_EXPORTER_OTLP_{key}")))
        };
        let endpoint = otlp("ENDPOINT")?;
        let wants_otlp = set("OTEL_TRACES_EXPORTER").is_none_or(|exporters| exporters.contains("otlp"));
        if !wants_otlp || set("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return None;
        }
        // The exporter would replace an address that it cannot parse with its default one.
        let is_http = endpoint.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        if !is_http || otlp("PROTOCOL").as_deref() == Some("grpc") {
            tracing::warn!(
                "no traces are sent; set OTEL_EXPORTER_OTLP_ENDPOINT to an http(s):// URL, and use OTLP over HTTP"
            );
            return None;
        }
        let client = CollectorClient { clients: Arc::clone(clients), runtime: Handle::current() };
        let exporter =
            SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).with_http_client(client).build();
        let exporter = exporter.inspect_err(|error| tracing::warn!("no traces are sent: {error}")).ok()?;
        let mut resource =
            Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let names_service =
            set("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
        if set("OTEL_SERVICE_NAME").is_none() && !names_service {
            resource = resource.with_service_name("ferrodex");
        }
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build();
        Some(Self { tracer: provider.tracer("ferrodex"), provider })
    }

    pub(crate) fn add(&self, record: &LogRecord, trace_parent: Option<&str>) {
        let headers: HashMap<String, String> =
            trace_parent.map(|value| ("traceparent".to_owned(), value.to_owned())).into_iter().collect();
        let caller = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
        let started_at =
            SystemTime::UNIX_EPOCH + Duration::from_micros(record.started_at.as_microsecond().unsigned_abs());
        let at = |millis: u64| started_at + Duration::from_millis(millis);

        let turn = self.tracer.span_builder(format!("chat {}", record.requested_model)).with_kind(SpanKind::Server);
        let mut turn = turn
            .with_start_time(started_at)
            .with_attributes(turn_attributes(record))
            .start_with_context(&self.tracer, &caller);
        set_error(&mut turn, record.error.as_ref());
        let turn = caller.with_span(turn);
        for send in &record.sends {
            let span = self.tracer.span_builder(format!("chat {}", send.model)).with_kind(SpanKind::Client);
            let mut span = span
                .with_start_time(at(send.at_ms))
                .with_attributes(send_attributes(send))
                .start_with_context(&self.tracer, &turn);
            set_error(&mut span, send.error.as_ref());
            span.end_with_timestamp(at(send.at_ms + send.duration_ms.unwrap_or_default()));
        }
        turn.span().end_with_timestamp(at(record.duration_ms));
    }

    pub(crate) async fn flush(&self) {
        let provider = self.provider.clone();
        let _ = spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

/// The usage is on the turn's span alone, so that a sum over spans counts it once.
fn turn_attributes(record: &LogRecord) -> Vec<KeyValue> {
    let texts = [
        ("gen_ai.operation.name", Some("chat".to_owned())),
        ("gen_ai.request.model", Some(record.requested_model.clone())),
        ("gen_ai.response.model", record.model.clone()),
        ("gen_ai.provider.name", record.provider.clone()),
        ("gen_ai.conversation.id", Some(record.thread.clone()).filter(|thread| !thread.is_empty())),
        ("ferrodex.request.id", Some(record.id.clone())),
        ("ferrodex.outcome", Some(record.outcome.name().to_owned())),
        ("ferrodex.client", record.client.clone()),
        ("ferrodex.client_key", record.client_key.clone()),
        ("ferrodex.side_call", record.side_call.as_ref().map(|call| call.kind.clone())),
        ("ferrodex.cache_miss.cause", record.cache_miss.as_ref().map(|miss| miss.cause.name().to_owned())),
    ];
    let counts = [
        ("gen_ai.usage.input_tokens", record.usage.map(|usage| usage.input)),
        ("gen_ai.usage.output_tokens", record.usage.map(|usage| usage.output)),
        ("gen_ai.usage.cache_read.input_tokens", record.usage.map(|usage| usage.cached)),
        ("gen_ai.usage.cache_creation.input_tokens", record.usage.map(|usage| usage.cache_write)),
        ("ferrodex.first_output_ms", record.first_output_ms),
    ];
    let texts = texts.into_iter().filter_map(|(key, text)| Some(KeyValue::new(key, text?)));
    let counts = counts.into_iter().filter_map(|(key, count)| Some(KeyValue::new(key, i64::try_from(count?).ok()?)));
    texts.chain(counts).chain(record.cost.map(|cost| KeyValue::new("ferrodex.cost_dollars", cost))).collect()
}

fn send_attributes(send: &SendRecord) -> [KeyValue; 4] {
    [
        KeyValue::new("gen_ai.operation.name", "chat"),
        KeyValue::new("gen_ai.provider.name", send.provider.clone()),
        KeyValue::new("gen_ai.request.model", send.model.clone()),
        KeyValue::new("ferrodex.send.reason", serialised_name(send.reason)),
    ]
}

/// The provider's own words stay out of the span.
fn set_error(span: &mut impl Span, error: Option<&LoggedError>) {
    if let Some(error) = error {
        span.set_attribute(KeyValue::new("error.type", serialised_name(error.kind)));
        span.set_status(Status::error(error.title()));
    }
}

/// The name that the log has for a variant.
pub(crate) fn serialised_name(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Makes the exporter's requests with ferrodex's own clients, for their proxy settings and certificates.
#[derive(Debug)]
struct CollectorClient {
    clients: Arc<HttpClients>,
    runtime: Handle,
}

#[async_trait]
impl HttpClient for CollectorClient {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.clients.client_for_url(&request.uri().to_string());
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() = Some(EXPORT_TIMEOUT);
        let status = self.runtime.spawn(async move { client.execute(request).await }).await??.status();
        Ok(http::Response::builder().status(status).body(Bytes::new())?)
    }
}
