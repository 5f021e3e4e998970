//! Requests that grow in one dimension, in the form of each client's protocol.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use ferrodex_wire::ClientProtocol;
use serde_json::{Map, Value, json};

/// Makes a thread of about this size.
pub(crate) type Shape = fn(usize) -> Thread;

pub(crate) const SHAPES: &[(&str, Shape)] = &[
    ("turns", |size| history(each(size, |_| vec![user(), Entry::Assistant(word())]).concat())),
    ("user messages", |size| history(each(size, |_| user()))),
    ("assistant messages", |size| history(each(size, |_| Entry::Assistant(word())))),
    ("system messages", |size| history(each(size, |_| vec![user(), Entry::System(word())]).concat())),
    ("parts", |size| history(vec![Entry::User(each(size, |_| word()))])),
    ("escapes", |size| history(vec![Entry::User(vec!["\"\\\n\u{1}é".repeat(size * 10)])])),
    ("serial calls", |size| history(each(size, |n| vec![Entry::Calls(vec![call(n)]), output(n)]).concat())),
    ("parallel calls", |size| history([vec![Entry::Calls(each(size, call))], each(size, output)].concat())),
    ("late outputs", |size| {
        let calls = each(size, |n| vec![Entry::Calls(vec![call(n)]), user()]).concat();
        history([calls, each(size, |n| output(size - 1 - n))].concat())
    }),
    ("calls with one id", |size| history(each(size, |_| vec![Entry::Calls(vec![call(0)]), output(0)]).concat())),
    ("calls with no output", |size| history(vec![Entry::Calls(each(size, call))])),
    ("outputs with no call", |size| history(each(size, output))),
    ("arguments", |size| one_call(named(size, |_| word().into()))),
    ("sealed arguments", |size| one_call(named(size, |_| token().into()))),
    ("calls to gone tools", |size| {
        let gone = |n| Call { name: format!("gone{n}"), arguments: json!({"a": "gAAAAA"}), ..call(n) };
        let history = each(size, |n| vec![Entry::Calls(vec![gone(n)]), output(n)]).concat();
        Thread { history, ..tools(each(size, |_| word())) }
    }),
    ("reasoning", |size| {
        history(each(size, |_| vec![user(), Entry::Thinking(token()), Entry::Assistant(word())]).concat())
    }),
    ("reasoning in a row", |size| history(each(size, |_| Entry::Thinking(token())))),
    ("sealed parts", |size| {
        let parts = each(size, |_| json!({"type": "encrypted_content", "encrypted_content": token()}));
        history(vec![Entry::Codex(json!({"type": "agent_message", "author": "a", "recipient": "b", "content": parts}))])
    }),
    ("compactions", |size| {
        history(each(size, |_| Entry::Codex(json!({"type": "compaction", "encrypted_content": token()}))))
    }),
    ("unknown items", |size| history(each(size, |_| Entry::Codex(json!({"type": word()}))))),
    ("tools", |size| tools(each(size, |_| word()))),
    ("tools with one name", |size| tools(vec![word(); size])),
    ("tools whose names are cut alike", |size| tools(each(size, |n| format!("{}.{n}", "a".repeat(130))))),
    ("properties", |size| schema(json!({"type": "object", "properties": named(size, |_| json!({"$ref": "#"}))}))),
    ("encrypted properties", |size| {
        let properties = named(size, |_| json!({"type": "string", "encrypted": true}));
        Thread { tools: schema(json!({"properties": properties})).tools, ..one_call(named(size, |_| token().into())) }
    }),
    ("required names", |size| schema(json!({"oneOf": each(2, |_| json!({"required": each(size, |_| word())}))}))),
    ("branches", |size| {
        schema(json!({"oneOf": each(size, |n| json!({"properties": {"a": {"const": n}, word(): {}}}))}))
    }),
    ("references to one definition", |size| {
        let definition = json!({"properties": named(size, |_| json!({})), "required": ["k0"]});
        schema(json!({"allOf": vec![json!({"$ref": "#/$defs/a"}); size], "$defs": {"a": definition}}))
    }),
    ("a chain of references", |size| {
        schema(json!({"$ref": "#/$defs/k0", "$defs": named(size, |n| json!({"$ref": format!("#/$defs/k{}", n + 1)}))}))
    }),
    ("a loop of references", |size| {
        let definition = json!({"$ref": "#/$defs/a", "properties": {"a": {"enum": each(size, |n| json!({"n": n}))}}});
        schema(json!({"$ref": "#/$defs/a", "properties": {"a": {"type": "string"}}, "$defs": {"a": definition}}))
    }),
    ("unknown keywords", |size| schema(json!({"properties": named(size, |n| json!({format!("x{n}"): 1}))}))),
    ("a keyword for each tool", |size| {
        let tool = |n| (word(), json!({"type": "object", "properties": {}, format!("x{n}"): 1}));
        Thread { tools: each(size, tool), ..Thread::default() }
    }),
    ("unknown fields", |size| Thread { fields: named(size, |_| 1.into()), ..Thread::default() }),
    ("stop sequences", |size| {
        let fields = ["stop", "stop_sequences"].map(|name| (name.to_owned(), each(size, |_| word()).into()));
        Thread { fields: fields.into_iter().collect(), ..Thread::default() }
    }),
];

#[derive(Default)]
pub(crate) struct Thread {
    history: Vec<Entry>,
    /// Each with its name and its schema.
    tools: Vec<(String, Value)>,
    fields: Map<String, Value>,
}

#[derive(Clone)]
enum Entry {
    System(String),
    User(Vec<String>),
    Assistant(String),
    /// Holds the opaque value.
    Thinking(String),
    Calls(Vec<Call>),
    /// Holds the call's id.
    Output(String),
    /// An item that only the Responses protocol has.
    Codex(Value),
}

#[derive(Clone)]
struct Call {
    id: String,
    name: String,
    arguments: Value,
}

pub(crate) fn each<T>(size: usize, make: impl FnMut(usize) -> T) -> Vec<T> {
    (0..size).map(make).collect()
}

pub(crate) fn word() -> String {
    (0..12).map(|_| fastrand::lowercase()).collect()
}

/// Looks like OpenAI's ciphertext.
pub(crate) fn token() -> String {
    URL_SAFE.encode([vec![0x80, 0, 0, 0, 0], each(68, |_| fastrand::u8(..))].concat())
}

fn named(size: usize, value: impl Fn(usize) -> Value) -> Map<String, Value> {
    (0..size).map(|n| (format!("k{n}"), value(n))).collect()
}

fn user() -> Entry {
    Entry::User(vec![word()])
}

fn call(number: usize) -> Call {
    Call { id: format!("call.{number}"), name: "f".into(), arguments: json!({"a": word()}) }
}

fn output(number: usize) -> Entry {
    Entry::Output(call(number).id)
}

fn history(history: Vec<Entry>) -> Thread {
    Thread { history, ..Thread::with_one_tool() }
}

fn one_call(arguments: Map<String, Value>) -> Thread {
    let history = vec![Entry::Calls(vec![Call { arguments: arguments.into(), ..call(0) }]), output(0)];
    Thread { history, ..Thread::default() }
}

fn tools(names: Vec<String>) -> Thread {
    let schema = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    Thread { tools: names.into_iter().map(|name| (name, schema.clone())).collect(), ..Thread::default() }
}

fn schema(schema: Value) -> Thread {
    Thread { tools: vec![("f".into(), schema)], ..Thread::default() }
}

impl Thread {
    pub(crate) fn with_one_tool() -> Self {
        tools(vec!["f".into()])
    }

    pub(crate) fn render(&self, protocol: ClientProtocol) -> Value {
        let ends = [user(), user()];
        let entries = ends[..1].iter().chain(&self.history).chain(&ends[1..]);
        let (key, history): (_, Vec<Value>) = match protocol {
            ClientProtocol::Responses => ("input", entries.flat_map(Entry::as_items).collect()),
            ClientProtocol::Anthropic => ("messages", entries.filter_map(Entry::as_anthropic_message).collect()),
            ClientProtocol::Chat => ("messages", entries.filter_map(Entry::as_chat_message).collect()),
            ClientProtocol::Gemini => ("contents", entries.filter_map(Entry::as_gemini_content).collect()),
        };
        let declare = |(name, schema): &(String, Value)| match protocol {
            ClientProtocol::Responses => json!({"type": "function", "name": name, "parameters": schema}),
            ClientProtocol::Anthropic => json!({"name": name, "input_schema": schema}),
            ClientProtocol::Chat => json!({"type": "function", "function": {"name": name, "parameters": schema}}),
            ClientProtocol::Gemini => json!({"functionDeclarations": [{"name": name, "parameters": schema}]}),
        };
        let mut body = Value::Object(self.fields.clone());
        body["model"] = "p/m".into();
        body["stream"] = true.into();
        body["max_tokens"] = 1000.into();
        body[key] = history.into();
        body["tools"] = self.tools.iter().map(declare).collect();
        body
    }
}

fn parts(kind: &str, texts: &[String]) -> Value {
    texts.iter().map(|text| json!({"type": kind, "text": text})).collect()
}

impl Entry {
    fn as_items(&self) -> Vec<Value> {
        let item = match self {
            Self::System(text) => json!({"role": "developer", "content": text}),
            Self::User(texts) => json!({"role": "user", "content": parts("input_text", texts)}),
            Self::Assistant(text) => json!({"role": "assistant", "content": text}),
            Self::Thinking(blob) => json!({"type": "reasoning", "summary": [], "encrypted_content": blob}),
            Self::Calls(calls) => {
                let item = |Call { id, name, arguments }: &Call| json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()});
                return calls.iter().map(item).collect();
            }
            Self::Output(id) => json!({"type": "function_call_output", "call_id": id, "output": "ok"}),
            Self::Codex(item) => item.clone(),
        };
        vec![item]
    }

    fn as_anthropic_message(&self) -> Option<Value> {
        let block =
            |call: &Call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments});
        let (role, content) = match self {
            Self::System(text) => ("system", json!(text)),
            Self::User(texts) => ("user", parts("text", texts)),
            Self::Assistant(text) => ("assistant", json!(text)),
            Self::Thinking(blob) => ("assistant", json!([{"type": "thinking", "thinking": "So.", "signature": blob}])),
            Self::Calls(calls) => ("assistant", calls.iter().map(block).collect()),
            Self::Output(id) => ("user", json!([{"type": "tool_result", "tool_use_id": id, "content": "ok"}])),
            Self::Codex(_) => return None,
        };
        Some(json!({"role": role, "content": content}))
    }

    fn as_gemini_content(&self) -> Option<Value> {
        let text = |text: &String| json!({"text": text});
        let call =
            |Call { id, name, arguments }: &Call| json!({"functionCall": {"id": id, "name": name, "args": arguments}});
        let (role, parts): (_, Vec<Value>) = match self {
            Self::User(texts) => ("user", texts.iter().map(text).collect()),
            Self::Assistant(answer) => ("model", vec![text(answer)]),
            Self::Thinking(thought) => ("model", vec![json!({"text": thought, "thought": true})]),
            Self::Calls(calls) => ("model", calls.iter().map(call).collect()),
            Self::Output(id) => ("user", vec![json!({"functionResponse": {"id": id, "name": "f", "response": {}}})]),
            Self::System(_) | Self::Codex(_) => return None,
        };
        Some(json!({"role": role, "parts": parts}))
    }

    fn as_chat_message(&self) -> Option<Value> {
        let tool_call = |Call { id, name, arguments }: &Call| json!({"type": "function", "id": id, "function": {"name": name, "arguments": arguments.to_string()}});
        Some(match self {
            Self::System(text) => json!({"role": "system", "content": text}),
            Self::User(texts) => json!({"role": "user", "content": parts("text", texts)}),
            Self::Assistant(text) => json!({"role": "assistant", "content": text}),
            Self::Thinking(_) => json!({"role": "assistant", "content": "", "reasoning_content": "So."}),
            Self::Calls(calls) => {
                json!({"role": "assistant", "tool_calls": calls.iter().map(tool_call).collect::<Value>()})
            }
            Self::Output(id) => json!({"role": "tool", "tool_call_id": id, "content": "ok"}),
            Self::Codex(_) => return None,
        })
    }
}
