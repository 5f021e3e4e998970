//! A stand-in for an Ollama server that has one model, `m`, and serves it with a small window.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

#[derive(Default)]
struct Server {
    is_loaded: bool,
    chats: Vec<Value>,
}

type Shared = Arc<Mutex<Server>>;

pub struct Ollama {
    origin: String,
    server: Shared,
    task: JoinHandle<()>,
}

impl Ollama {
    /// The window that the server gives a model by default. Only a loaded model shows it.
    pub const WINDOW: usize = 8192;

    pub async fn start() -> Self {
        let server = Shared::default();
        let show = json!({"capabilities": ["completion", "tools", "thinking"],
            "model_info": {"general.architecture": "a", "a.context_length": 131_072}});
        let router = Router::new()
            .route("/v1/models", get(Json(json!({"data": [{"id": "m"}]}))))
            .route("/api/version", get(Json(json!({"version": "0.13.0"}))))
            .route("/api/show", post(Json(show)))
            .route("/api/ps", get(list_loaded))
            .route("/api/generate", post(load))
            .route("/api/chat", post(chat))
            .with_state(Arc::clone(&server));
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", socket.local_addr().unwrap());
        Self { origin, server, task: tokio::spawn(async { axum::serve(socket, router).await.unwrap() }) }
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The body of each request to `/api/chat`.
    pub fn chats(&self) -> Vec<Value> {
        self.server.lock().unwrap().chats.clone()
    }
}

impl Drop for Ollama {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn list_loaded(State(server): State<Shared>) -> Json<Value> {
    let model = server.lock().unwrap().is_loaded.then(|| json!({"name": "m", "context_length": Ollama::WINDOW}));
    Json(json!({"models": Vec::from_iter(model)}))
}

async fn load(State(server): State<Shared>) -> Json<Value> {
    server.lock().unwrap().is_loaded = true;
    Json(json!({"done": true, "done_reason": "load"}))
}

/// Calls a tool if the last message is the user's, and otherwise says "ok". A prompt that does not fit is cut
/// in silence, unless the request forbids that.
async fn chat(State(server): State<Shared>, Json(body): Json<Value>) -> (StatusCode, String) {
    server.lock().unwrap().chats.push(body.clone());
    let window = body["options"]["num_ctx"].as_u64().map_or(Ollama::WINDOW, |window| window as usize);
    let tokens = body["messages"].to_string().len() / 4;
    if tokens > window && body["truncate"] == false {
        return (StatusCode::BAD_REQUEST, json!({"error": "the input length exceeds the context length"}).to_string());
    }
    let message = match body["messages"].as_array().unwrap().last().unwrap()["role"].as_str() {
        Some("user") => {
            json!({"tool_calls": [{"function": {"name": "exec_command", "arguments": {"cmd": "ls"}}}]})
        }
        _ => json!({"content": "ok"}),
    };
    let lines = [
        json!({"message": {"thinking": "Hm."}, "done": false}),
        json!({"message": message, "done": false}),
        json!({"done": true, "done_reason": "stop", "prompt_eval_count": tokens.min(window), "eval_count": 5}),
    ];
    (StatusCode::OK, lines.map(|line| format!("{line}\n")).concat())
}
