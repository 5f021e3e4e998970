//! An interactive program in a pseudo-terminal, whose screen a test can read.

use std::time::Duration;

use pty_process::{Pty, Size};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout, timeout_at};

use crate::WAIT_TIMEOUT;
use crate::process::Group;

const ROWS: u16 = 50;
const COLUMNS: u16 = 160;
/// The clients take keys that come in quick succession for a paste, in which Enter does not submit.
const PAUSE_AFTER_KEYS: Duration = Duration::from_millis(300);
/// The queries for the cursor's position and for the terminal's kind, each with its reply.
const QUERIES: [(&str, &str); 2] = [("\x1b[6n", "\x1b[1;1R"), ("\x1b[c", "\x1b[?62c")];

pub struct Terminal {
    pty: Pty,
    parser: vt100::Parser,
    child: Child,
    group: Group,
}

impl Terminal {
    pub const ENTER: &str = "\r";
    pub const ESCAPE: &str = "\x1b";
    pub const DOWN: &str = "\x1b[B";
    pub const CTRL_C: &str = "\x03";

    /// Runs `command`, with only the variables that were set on it.
    pub fn open(command: &Command) -> Self {
        let command = command.as_std();
        let (pty, pts) = pty_process::open().unwrap();
        pty.resize(Size::new(ROWS, COLUMNS)).unwrap();
        let child = pty_process::Command::new(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .envs([("TERM", "xterm-256color"), ("LANG", "C.UTF-8")])
            .current_dir(command.get_current_dir().unwrap())
            .spawn(pts)
            .unwrap();
        Self {
            pty,
            parser: vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0),
            group: Group(child.id()),
            child,
        }
    }

    pub fn screen(&self) -> String {
        self.parser.screen().contents()
    }

    /// Whether any cell of the screen has a colour.
    pub fn has_colour(&self) -> bool {
        let mut cells =
            (0..ROWS).flat_map(|row| (0..COLUMNS).filter_map(move |column| self.parser.screen().cell(row, column)));
        cells.any(|cell| cell.fgcolor() != vt100::Color::Default)
    }

    pub async fn wait_for(&mut self, text: &str) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !self.screen().contains(text) {
            let is_open = timeout_at(deadline, self.read()).await.unwrap_or(false);
            assert!(is_open, "`{text}` never appeared on this screen:\n{}", self.screen());
        }
    }

    pub async fn press(&mut self, keys: &str) {
        self.pty.write_all(keys.as_bytes()).await.unwrap();
        let _ = timeout(PAUSE_AFTER_KEYS, async { while self.read().await {} }).await;
    }

    pub async fn type_line(&mut self, line: &str) {
        self.press(line).await;
        self.press(Self::ENTER).await;
    }

    /// Waits for the program to end, and returns its exit code.
    pub async fn ended(&mut self) -> Option<i32> {
        let has_closed = timeout(WAIT_TIMEOUT, async { while self.read().await {} }).await.is_ok();
        assert!(has_closed, "the program did not end on this screen:\n{}", self.screen());
        let code = self.child.wait().await.unwrap().code();
        self.group.0 = None;
        code
    }

    /// Puts the next output on the screen. Returns false once the program has closed the terminal.
    async fn read(&mut self) -> bool {
        let mut buffer = [0; 16 << 10];
        let Ok(length @ 1..) = self.pty.read(&mut buffer).await else { return false };
        self.parser.process(&buffer[..length]);
        let output = String::from_utf8_lossy(&buffer[..length]);
        for (_, reply) in QUERIES.iter().filter(|(query, _)| output.contains(query)) {
            self.pty.write_all(reply.as_bytes()).await.unwrap();
        }
        true
    }
}
