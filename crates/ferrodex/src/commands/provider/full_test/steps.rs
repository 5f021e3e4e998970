//! The steps of the full test. Each sends Responses requests as an SDK would, and judges the replies.

use std::ops::Range;

use anyhow::Result;
use ferrodex_core::catalog::ModelFacts;
use serde_json::{Value, json};

use crate::commands::findings::Severity;
use crate::daemon::api;

pub(super) const STREAM_STEP: &str = "stream";
pub(super) const MAX_REQUESTS: u64 = 10;
/// The limits of each request.
pub(super) const MAX_INPUT_TOKENS: u64 = 6000;
pub(super) const MAX_OUTPUT_TOKENS: u64 = 2048;
/// The most lines, of about ten tokens each, in the prompt that should be cached. Some providers cache nothing under
/// 4,096 tokens.
const CACHED_LINES: u64 = 480;
const CODE_WORDS: [&str; 2] = ["marble", "violet"];
const RED_SQUARE: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEX/AAAZ\
    4gk3AAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC";

pub(super) struct Step {
    pub(super) name: &'static str,
    pub(super) verdict: Verdict,
    /// Which of the test's requests it sent, counted from 0.
    pub(super) requests: Range<usize>,
}

pub(super) enum Verdict {
    Works(&'static str),
    /// There was a reply, with a problem in the form `cause; fix`.
    Flawed(Severity, String),
    /// Holds the error's message.
    Refused(String),
    NotTested(&'static str),
}

/// A step ends early with the verdict in the error.
type StepResult<T = Verdict> = Result<T, Verdict>;

pub(super) struct TestThread<'a> {
    client: reqwest::Client,
    proxy_url: String,
    model: &'a str,
    thread_id: &'a str,
    facts: &'a ModelFacts,
    request_count: usize,
    /// The history of the tool loop.
    history: Vec<Value>,
    steps: Vec<Step>,
}

impl<'a> TestThread<'a> {
    pub(super) fn new(proxy_url: String, model: &'a str, thread_id: &'a str, facts: &'a ModelFacts) -> Result<Self> {
        let client = api::client()?;
        Ok(Self {
            client,
            proxy_url,
            model,
            thread_id,
            facts,
            request_count: 0,
            history: Vec::new(),
            steps: Vec::new(),
        })
    }

    pub(super) async fn run(mut self) -> Vec<Step> {
        self.step("text", Self::text).await;
        // If a plain request is refused, every other would be too.
        if self.steps.iter().any(|step| matches!(step.verdict, Verdict::Refused(_))) {
            return self.steps;
        }
        self.step(STREAM_STEP, Self::stream).await;
        self.step("parallel calls", Self::parallel_calls).await;
        self.step("call results", Self::call_results).await;
        self.judge_replayed_reasoning();
        self.step("image", Self::image).await;
        self.step("schema", Self::schema).await;
        self.step("compaction", Self::compaction).await;
        self.step("cache", Self::cache).await;
        self.steps
    }

    async fn step(&mut self, name: &'static str, run: impl AsyncFnOnce(&mut Self) -> StepResult) {
        let first_request = self.request_count;
        let verdict = run(self).await.unwrap_or_else(|verdict| verdict);
        self.steps.push(Step { name, verdict, requests: first_request..self.request_count });
    }

    /// Returns the body of a successful reply.
    async fn post(&mut self, route: &str, mut body: Value) -> StepResult<String> {
        self.request_count += 1;
        body["model"] = self.model.into();
        body["max_output_tokens"] = MAX_OUTPUT_TOKENS.into();
        body["store"] = false.into();
        body["prompt_cache_key"] = self.thread_id.into();
        let request = self.client.post(format!("{}/v1/{route}", self.proxy_url));
        let request = request.header("content-type", "application/json").body(body.to_string());
        // The URL has the owner's token.
        let broken = |error: reqwest::Error| Verdict::Refused(error.without_url().to_string());
        let response = request.send().await.map_err(broken)?;
        let is_success = response.status().is_success();
        let text = response.text().await.map_err(broken)?;
        if is_success { Ok(text) } else { Err(refusal(&parse(&text)?)) }
    }

    async fn respond(&mut self, body: Value) -> StepResult<Value> {
        parse(&self.post("responses", body).await?)
    }

    async fn text(&mut self) -> StepResult {
        let response = self.respond(json!({"input": "Reply with the one word: ready"})).await?;
        if text_of(&response).trim().is_empty() {
            return Ok(Verdict::failure("the reply has no text; try another model"));
        }
        Ok(Verdict::Works("it answers"))
    }

    async fn stream(&mut self) -> StepResult {
        let body = self.post("responses", json!({"input": "Count from 1 to 20.", "stream": true})).await?;
        let events = body.lines().filter_map(|line| line.strip_prefix("data: ")).map(parse);
        let events = events.collect::<StepResult<Vec<_>>>()?;
        let response = events.last().map_or(&Value::Null, |last| &last["response"]);
        if response["error"].is_object() {
            return Err(refusal(response));
        }
        if !events.iter().any(|event| event["type"] == "response.output_text.delta") {
            return Ok(Verdict::failure("the stream has no text; try another model"));
        }
        Ok(Verdict::Works("it streams, and reports its tokens"))
    }

    async fn continue_tool_loop(&mut self) -> StepResult<Value> {
        let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
        let tool = json!({"type": "function", "name": "code_word", "description": "Returns a city's code word.", "parameters": parameters});
        let body = json!({"input": self.history, "tools": [tool], "parallel_tool_calls": true,
            "reasoning": {"effort": "low", "summary": "auto"}, "include": ["reasoning.encrypted_content"]});
        self.respond(body).await
    }

    async fn parallel_calls(&mut self) -> StepResult {
        self.history = vec![user("Call code_word for Oslo and for Lima, both at once. Then tell me both code words.")];
        let response = self.continue_tool_loop().await?;
        self.history.extend(items_of(&response).cloned());
        Ok(match self.history.iter().filter(|item| is_call(item)).count() {
            0 => Verdict::failure(
                "the model called no tool; use a model that is trained for tools, and turn on the server's tool parser",
            ),
            1 => Verdict::warning("the model made only one call; nothing, as agents still work with one at a time"),
            _ => Verdict::Works("it made both calls in one reply"),
        })
    }

    async fn call_results(&mut self) -> StepResult {
        let calls = self.history.iter().filter(|item| is_call(item)).zip(CODE_WORDS.iter().cycle());
        let results: Vec<Value> = calls
            .map(|(call, word)| json!({"type": "function_call_output", "call_id": call["call_id"], "output": word}))
            .collect();
        if results.is_empty() {
            return Ok(Verdict::NotTested("the model called no tool"));
        }
        self.history.extend(results);
        let response = self.continue_tool_loop().await?;
        if text_of(&response).contains(CODE_WORDS[0]) || items_of(&response).any(is_call) {
            return Ok(Verdict::Works("it went on from the results"));
        }
        Ok(Verdict::warning(
            "the answer does not use the results; check the server's chat template, or try another model",
        ))
    }

    /// The request with the results has sent the reasoning back, if there was any.
    fn judge_replayed_reasoning(&mut self) {
        let Some(results) = self.steps.last() else { return };
        let has_reasoning = self.history.iter().any(|item| item["type"] == "reasoning");
        let verdict = match &results.verdict {
            Verdict::NotTested(why) => Verdict::NotTested(why),
            _ if !has_reasoning => Verdict::NotTested("the model showed no reasoning"),
            Verdict::Refused(words) => Verdict::Refused(words.clone()),
            Verdict::Works(_) | Verdict::Flawed(..) => Verdict::Works("it accepted the thread with its own reasoning"),
        };
        self.steps.push(Step { name: "reasoning replayed", verdict, requests: results.requests.clone() });
    }

    async fn image(&mut self) -> StepResult {
        if self.facts.images == Some(false) {
            return Ok(Verdict::NotTested("the model takes no images"));
        }
        let question = json!({"type": "input_text", "text": "Which colour is this image? Reply with one word."});
        let content = json!([question, {"type": "input_image", "image_url": RED_SQUARE}]);
        let response = self.respond(json!({"input": [{"role": "user", "content": content}]})).await?;
        if text_of(&response).split(|letter: char| !letter.is_alphabetic()).any(|word| word == "red") {
            return Ok(Verdict::Works("it saw the image"));
        }
        Ok(Verdict::warning(
            "it did not name the image's colour; if it cannot see, list it in the provider's `noVisionModels`",
        ))
    }

    async fn schema(&mut self) -> StepResult {
        let schema = json!({"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"], "additionalProperties": false});
        let format = json!({"type": "json_schema", "name": "sum", "schema": schema, "strict": true});
        let response =
            self.respond(json!({"input": "Give the sum of 2 and 3 as JSON.", "text": {"format": format}})).await?;
        if parse(&text_of(&response)).is_ok_and(|answer| answer["sum"].is_i64()) {
            return Ok(Verdict::Works("its answer fits the schema"));
        }
        Ok(Verdict::failure("its answer does not fit the schema; add `no-json-schema` to the provider's `quirks`"))
    }

    async fn compaction(&mut self) -> StepResult {
        // A compaction keeps the user's messages, so the word is in the model's.
        let answer = json!({"role": "assistant", "content": format!("The code word is {}.", CODE_WORDS[1])});
        let history = json!([user("Choose a code word. I will need it later."), answer]);
        let compacted = parse(&self.post("responses/compact", json!({"input": history})).await?)?;
        let history: Vec<Value> = items_of(&compacted).cloned().chain([user("What is the code word?")]).collect();
        if text_of(&self.respond(json!({"input": history})).await?).contains(CODE_WORDS[1]) {
            return Ok(Verdict::Works("it went on from its own summary"));
        }
        Ok(Verdict::warning("a fact was lost in its summary; let another model compact, with `compactionRouting`"))
    }

    async fn cache(&mut self) -> StepResult {
        let line_count = self.facts.context_window.map_or(CACHED_LINES, |window| CACHED_LINES.min(window / 30));
        let notes: String = (0..line_count).map(|line| format!("Shelf {line} holds only empty boxes.\n")).collect();
        let request = |question: &str| json!({"instructions": notes, "input": question});
        self.respond(request("Reply with the one word: first")).await?;
        let response = self.respond(request("Reply with the one word: second")).await?;
        if response["usage"]["input_tokens_details"]["cached_tokens"].as_u64() > Some(0) {
            return Ok(Verdict::Works("it read a repeated prompt from its cache"));
        }
        Ok(Verdict::warning(
            "it reported no cache hit, so long threads may cost more; check that it caches for this model",
        ))
    }
}

fn parse(text: &str) -> StepResult<Value> {
    serde_json::from_str(text).map_err(|error| Verdict::Refused(format!("the reply is not JSON: {error}")))
}

fn refusal(body: &Value) -> Verdict {
    Verdict::Refused(body["error"]["message"].as_str().unwrap_or("an error with no message").to_owned())
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn items_of(response: &Value) -> impl Iterator<Item = &Value> {
    response["output"].as_array().into_iter().flatten()
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

/// The text of the response's messages, in lower case.
fn text_of(response: &Value) -> String {
    let messages = items_of(response).filter(|item| item["type"] == "message");
    let parts = messages.filter_map(|message| message["content"].as_array()).flatten();
    parts.filter_map(|part| part["text"].as_str()).collect::<String>().to_lowercase()
}
