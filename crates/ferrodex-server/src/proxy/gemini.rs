//! `POST /v1beta/models/ID:METHOD`, where Gemini's protocol has the model and the kind of reply.

use std::sync::Arc;

use axum::extract::{self, Path, Request};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use serde_json::json;

use super::context::{ApiRoute, GeminiReply, PathModel};
use super::{http as turns, token_count};
use crate::api_style::ApiStyle;
use crate::error_response;
use crate::state::{RequestConfig, State};

pub(crate) async fn call(
    extract::State(state): extract::State<Arc<State>>,
    Path(model_and_method): Path<String>,
    Extension(config): RequestConfig,
    mut request: Request,
) -> Response {
    // An id may have a colon of its own, as a local model's tag does.
    let (model, method) = model_and_method.rsplit_once(':').unwrap_or_default();
    request.extensions_mut().insert(PathModel(model.to_owned()));
    let asks_for_events = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"));
    let reply = match method {
        "streamGenerateContent" if asks_for_events => GeminiReply::Events,
        "streamGenerateContent" => GeminiReply::List,
        "generateContent" => GeminiReply::Whole,
        "countTokens" => {
            return match token_count::input_tokens(&state, config, ApiRoute::Gemini(GeminiReply::Whole), request).await
            {
                Ok(tokens) => Json(json!({"totalTokens": tokens})).into_response(),
                Err(error) => error_response::respond_in(ApiStyle::Gemini, error),
            };
        }
        _ => {
            let message = "end the path in `:generateContent`, `:streamGenerateContent` or `:countTokens`";
            return error_response::respond_in(
                ApiStyle::Gemini,
                error_response::new(StatusCode::NOT_FOUND, "not_found", message),
            );
        }
    };
    turns::run_turn(&state, config, ApiRoute::Gemini(reply), request).await
}
