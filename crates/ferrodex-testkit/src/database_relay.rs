//! A TCP relay between ferrodex and PostgreSQL, which counts statements and can lose what passes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::Postgres;

#[derive(Default)]
struct Line {
    statements: Mutex<Vec<String>>,
    /// The answer to the next statement that has these words is lost with its connection.
    lose_answer_to: Mutex<Option<&'static str>>,
    is_silent: AtomicBool,
}

pub struct DatabaseRelay {
    /// The URL that it was given, through the relay and with no TLS.
    pub url: String,
    line: Arc<Line>,
    relay: JoinHandle<()>,
}

impl DatabaseRelay {
    pub async fn to(server: &Postgres, url: &str) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.port);
        let url = url.replace(&format!(":{port}/"), &format!(":{}/", listener.local_addr().unwrap().port()));
        let line = Arc::new(Line::default());
        let shared = Arc::clone(&line);
        let relay = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, port, Arc::clone(&shared)));
            }
        });
        Self { url: format!("{url}?sslmode=disable"), line, relay }
    }

    /// The text of each statement that was run since the last call.
    pub fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut self.line.statements.lock().unwrap())
    }

    /// Whether a turn runs this statement, and not a task that runs by the clock or a connection that opens.
    pub fn holds_up_a_turn(sql: &str) -> bool {
        let by_the_clock = ["client_keys", "DELETE FROM", "UPDATE facts SET", "UPDATE trails SET", "max(seq)"];
        let of_the_log =
            ["requests WHERE", "INTO requests", "INTO totals", "INTO spending", "INTO threads", "INTO latest"];
        let of_a_connection = ["BEGIN", "COMMIT", "SET enable_", "ferrodex_format"];
        !by_the_clock.iter().chain(&of_the_log).chain(&of_a_connection).any(|words| sql.contains(words))
    }

    pub fn lose_answer_to(&self, words: &'static str) {
        *self.line.lose_answer_to.lock().unwrap() = Some(words);
    }

    /// While it is silent, connections stay open and all that is sent on them is lost.
    pub fn silence(&self, is_silent: bool) {
        self.line.is_silent.store(is_silent, Ordering::Relaxed);
    }
}

impl Drop for DatabaseRelay {
    fn drop(&mut self) {
        self.relay.abort();
    }
}

async fn relay(client: TcpStream, port: u16, line: Arc<Line>) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port)).await?;
    [&client, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), server.into_split());
    let is_doomed = AtomicBool::new(false);
    let questions = async {
        let mut prepared: Vec<(String, String)> = Vec::new();
        // The first message has no type.
        let mut kind = None;
        loop {
            let length = from_client.read_u32().await?;
            let mut body = vec![0; length as usize - 4];
            from_client.read_exact(&mut body).await?;
            let mut texts = body.split(|byte| *byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
            let (first, second) = (texts.next().unwrap_or_default(), texts.next().unwrap_or_default());
            let run = match kind {
                Some(b'Q') => Some(first),
                Some(b'B') => prepared.iter().rfind(|(name, _)| *name == second).map(|(_, sql)| sql.clone()),
                Some(b'P') => {
                    prepared.push((first, second));
                    None
                }
                _ => None,
            };
            if let Some(sql) = run {
                let is_lost = line.lose_answer_to.lock().unwrap().take_if(|words| sql.contains(*words)).is_some();
                is_doomed.fetch_or(is_lost, Ordering::Relaxed);
                line.statements.lock().unwrap().push(sql);
            }
            if !line.is_silent.load(Ordering::Relaxed) {
                to_server.write_all(&[kind.as_slice(), &length.to_be_bytes(), &body].concat()).await?;
            }
            kind = Some(from_client.read_u8().await?);
        }
    };
    let answers = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let count = from_server.read(&mut buffer).await?;
            if count == 0 || is_doomed.load(Ordering::Relaxed) {
                return Ok(());
            }
            to_client.write_all(&buffer[..count]).await?;
        }
    };
    tokio::select! {
        ended = questions => ended,
        ended = answers => ended,
    }
}
