//! The forms in which a Responses server's rejection has been seen to travel.

use serde_json::json;

use crate::{Answer, Frame, Rejection, Transport, created, failed, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    HttpError,
    HttpDetail,
    HttpBareText,
    /// The whole error, as a string inside a gateway's own message.
    HttpQuoted,
    /// `error` is a string, as xAI sends it.
    HttpErrorString,
    SseFlatError,
    SseNestedError,
    SseFailed,
    /// An `error` event, then a `response.failed` whose own error is null.
    SseErrorThenFailed,
    WsError,
    WsStatusCode,
    WsServerError,
    WsDetail,
    WsBareDetail,
    WsFailed,
    WsDone,
    WsClose,
}

impl Envelope {
    pub const HTTP: [Self; 9] = [
        Self::HttpError,
        Self::HttpDetail,
        Self::HttpBareText,
        Self::HttpQuoted,
        Self::HttpErrorString,
        Self::SseFlatError,
        Self::SseNestedError,
        Self::SseFailed,
        Self::SseErrorThenFailed,
    ];
    pub const WS: [Self; 8] = [
        Self::WsError,
        Self::WsStatusCode,
        Self::WsServerError,
        Self::WsDetail,
        Self::WsBareDetail,
        Self::WsFailed,
        Self::WsDone,
        Self::WsClose,
    ];

    /// The transport that carries this form.
    pub fn transport(self) -> Transport {
        if Self::WS.contains(&self) { Transport::Ws } else { Transport::Sse }
    }

    pub fn wrap(self, rejection: &Rejection) -> Answer {
        let (message, code) = (rejection.message.as_str(), rejection.code);
        let body = invalid(message, code);
        let error = &body["error"];
        let after_created = |event| Answer::events([created(), event]);
        match self {
            Self::HttpError => Answer::status(rejection.status, body),
            Self::HttpDetail => Answer::status(502, json!({"detail": message})),
            Self::HttpBareText => Answer::status(502, message),
            Self::HttpQuoted => {
                let quoted = format!("litellm.BadRequestError: OpenAIException - {body}. Received Model Group=m");
                Answer::status(400, json!({"error": {"type": null, "code": "400", "message": quoted}}))
            }
            Self::HttpErrorString => Answer::status(400, json!({"code": "invalid-argument", "error": message})),
            Self::SseFlatError => after_created(json!({"type": "error", "code": code, "message": message})),
            Self::SseNestedError => after_created(json!({"type": "error", "error": error})),
            Self::SseFailed | Self::WsFailed => after_created(failed("server_error", message)),
            Self::SseErrorThenFailed => Answer::events([
                created(),
                json!({"type": "error", "error": error}),
                json!({"type": "response.failed", "response": {"status": "failed", "error": null}}),
            ]),
            Self::WsError => Answer::events([json!({"type": "error", "status": rejection.status, "error": error})]),
            Self::WsStatusCode => Answer::events([json!({"type": "error", "status_code": 400, "error": error})]),
            Self::WsServerError => {
                after_created(json!({"type": "error", "error": {"type": "server_error", "message": message}}))
            }
            Self::WsDetail => after_created(json!({"type": "error", "detail": message})),
            Self::WsBareDetail => Answer::events([json!({"detail": message})]),
            Self::WsDone => {
                after_created(json!({"type": "response.done", "response": {"status": "failed", "error": error}}))
            }
            // A close reason holds at most 123 bytes.
            Self::WsClose => [created().into(), Frame::Close(1011, message.chars().take(123).collect())].into(),
        }
    }
}
