//! Deterministic Codex-shaped requests, and the script that tells the mock how to answer.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Ends the instructions and every history item, so the mock notices dropped or clipped history.
pub const MARK: &str = "RIGMARK";
/// How every reasoning blob starts.
pub const BLOB: &str = "gAAAAAB";
const SCRIPT: &str = "RIGSCRIPT:";

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    #[default]
    None,
    /// Break the connection after the deltas.
    Cut,
    /// End the HTTP body cleanly after the deltas, with no terminal event.
    Eof,
    /// Go silent after the deltas.
    Stall,
    /// Never send response headers.
    Mute,
}

/// Travels through the proxy inside the last user message.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Script {
    pub deltas: usize,
    pub pace_ms: u64,
    pub fault: Fault,
    /// The tool calls and reasoning blobs that follow the text.
    pub calls: usize,
    pub new_blobs: usize,
    /// The mock counts calls per tag; see `GET /stats/TAG`.
    pub tag: String,
    pub marks: usize,
    pub blobs: usize,
    /// Makes each request unique.
    pub serial: usize,
}

impl Script {
    /// The latest one: a continued history has those of its earlier turns too.
    pub fn find(body: &[u8]) -> Option<Self> {
        let rest = &body[memchr::memmem::rfind(body, SCRIPT.as_bytes())? + SCRIPT.len()..];
        serde_json::from_slice(&URL_SAFE.decode(&rest[..memchr::memchr(b':', rest)?]).ok()?).ok()
    }

    /// The reply's text, delta by delta.
    pub fn reply(&self) -> impl Iterator<Item = &'static str> + use<> {
        const TOKENS: [&str; 11] =
            ["The", " test", " in", " \"", "parse", "\"", " fails", " →", " see", " below", ".\n"];
        TOKENS.into_iter().cycle().take(self.deltas)
    }
}

struct Rng(u64);

impl Rng {
    fn below(&mut self, n: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % n
    }

    fn text(&mut self, pieces: &[&str], len: usize) -> String {
        let mut text = String::new();
        while text.len() < len {
            text += pieces[self.below(pieces.len())];
        }
        text
    }

    fn prose(&mut self, len: usize) -> String {
        const WORDS: [&str; 14] = [
            "the ",
            "user ",
            "should ",
            "run ",
            "`tests` ",
            "before ",
            "editing ",
            "a ",
            "file ",
            "and ",
            "keep ",
            "changes ",
            "small. ",
            "done.\n- ",
        ];
        self.text(&WORDS, len)
    }

    fn tool_output(&mut self) -> String {
        const LINES: [&str; 7] = [
            "\tlet path = \"C:\\\\src\\\\main.rs\";\n",
            "{\"level\":\"warn\",\"msg\":\"retry \\\"db\\\"\"}\n",
            "\u{1b}[32m✓\u{1b}[0m parser::accepts_empty_input (3 ms)\r\n",
            "    if let Some(item) = queue.pop_front() {\n",
            "src/lib.rs:42:    Regex::new(r\"^\\s*(\\w+)\\s*=\")\n",
            "error[E0308]: mismatched types, expected `u32`, found `&str`\n",
            "        }\n",
        ];
        let len = 1000 + self.below(5000);
        self.text(&LINES, len)
    }

    /// 1 to 2 KB shaped like a Fernet token: version, time, IV, whole AES blocks, HMAC.
    fn blob(&mut self) -> String {
        let mut raw = vec![0x80, 0, 0, 0, 0, 0x68, 0, 0, 0];
        let len = 16 + 16 * (45 + self.below(46)) + 32;
        raw.extend((0..len).map(|_| self.below(256) as u8));
        URL_SAFE.encode(raw)
    }

    fn tools(&mut self) -> Vec<Value> {
        let mut tools = vec![json!({"type": "custom", "name": "apply_patch", "description": self.prose(200),
            "format": {"type": "grammar", "syntax": "lark", "definition": "start: LINE+\nLINE: /.*\\n/"}})];
        let names = "exec_command write_stdin update_plan view_image read_file list_dir grep_files \
            list_resources read_resource get_issue list_issues add_comment query_db run_linter";
        for name in names.split_whitespace() {
            tools.push(json!({"type": "function", "name": name, "description": self.prose(300), "strict": false,
                "parameters": {"type": "object", "required": ["cmd"], "additionalProperties": false, "properties": {
                    "cmd": {"type": "string", "description": self.prose(60)},
                    "paths": {"type": "array", "items": {"type": "string"}, "description": self.prose(60)},
                    "timeout_ms": {"type": "number", "description": self.prose(60)}}}}));
        }
        tools
    }
}

fn message(role: &str, text: String) -> Value {
    let kind = if role == "assistant" { "output_text" } else { "input_text" };
    json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]})
}

/// A request body split around its last user message, the only part that changes per request.
pub struct Conversation {
    head: Bytes,
    tail: String,
    marks: usize,
    blobs: usize,
}

impl Conversation {
    /// `nest` > 0 adds a tool whose schema is that many arrays deep.
    pub fn new(seed: usize, history_bytes: usize, reasoning: bool, nest: usize, search: bool) -> Self {
        let mut rng = Rng(1); // all conversations share instructions and tools, as in Codex
        let instructions = json!(rng.prose(20_000) + MARK);
        let mut tools: Vec<String> = rng.tools().iter().map(Value::to_string).collect();
        if search {
            tools.push(json!({"type": "web_search"}).to_string());
        }
        if nest > 0 {
            let (open, close) = (r#"{"type":"array","items":"#.repeat(nest), "}".repeat(nest));
            tools.push(format!(
                r#"{{"type":"function","name":"deep","description":"deep","parameters":{{"type":"object","properties":{{"x":{open}{{"type":"string"}}{close}}}}}}}"#
            ));
        }

        let mut rng = Rng(seed as u64 + 2);
        let mut head = format!(r#"{{"model":"p/m","instructions":{instructions},"input":["#);
        let (end, mut step, mut marks, mut blobs) = (head.len() + history_bytes, 0, 1, 0);
        while head.len() < end {
            let mut items = Vec::new();
            if step % 4 == 0 {
                items.push(message("user", rng.prose(200) + MARK));
            }
            let call_id = format!("call_{seed:08}{step:016}");
            let arguments = json!({"cmd": format!("rg -n \"fn step_{step}\\(\" src # {MARK}")}).to_string();
            items.push(
                json!({"type": "function_call", "name": "exec_command", "arguments": arguments, "call_id": call_id}),
            );
            items.push(json!({"type": "function_call_output", "call_id": call_id, "output": rng.tool_output() + MARK}));
            if step % 4 == 3 {
                items.push(message("assistant", rng.prose(400) + MARK));
            }
            marks += items.len();
            if reasoning {
                let summary = json!([{"type": "summary_text", "text": rng.prose(100)}]);
                let item = json!({"type": "reasoning", "summary": summary, "encrypted_content": rng.blob()});
                items.insert(usize::from(step % 4 == 0), item);
                blobs += 1;
            }
            head.extend(items.iter().map(|item| format!("{item},")));
            step += 1;
        }
        let tail = format!(
            r#"],"tools":[{}],"tool_choice":"auto","parallel_tool_calls":true,"reasoning":{{"effort":"medium","summary":"auto"}},"store":false,"stream":true,"include":["reasoning.encrypted_content"],"prompt_cache_key":"{}"}}"#,
            tools.join(","),
            session_id(seed)
        );
        Self { head: head.into(), tail, marks, blobs }
    }

    pub fn body(&self, script: &Script) -> [Bytes; 2] {
        let script = json!(Script { marks: self.marks, blobs: self.blobs, ..script.clone() });
        let last = message("user", format!("Go on. {SCRIPT}{}:", URL_SAFE.encode(script.to_string())));
        [self.head.clone(), format!("{last}{}", self.tail).into()]
    }

    /// The request as a socket message. One that continues a response has only the last user message.
    pub fn message(&self, script: &Script, previous: Option<&str>) -> String {
        let [head, tail] = self.body(script).map(|part| String::from_utf8_lossy(&part).into_owned());
        let (fields, history) = head[1..].split_once(r#""input":["#).unwrap_or_default();
        let (link, history) =
            previous.map_or((String::new(), history), |id| (format!(r#""previous_response_id":"{id}","#), ""));
        format!(r#"{{"type":"response.create",{link}{fields}"input":[{history}{tail}"#)
    }
}

pub fn session_id(n: usize) -> String {
    format!("01990000-0000-7000-8000-{n:012}")
}
