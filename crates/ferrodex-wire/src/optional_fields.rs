//! Finds the fields and schema keywords that an encoded request can do without, and writes it again without some.
//!
//! This works on the finished body, so one rule serves every protocol, spliced or translated. A field is optional
//! unless the request means something else without it, the client relies on it in the answer, or the config sets it.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::Value;

use crate::UpstreamProtocol;
use crate::json::{Document, Json, Rope, Writer};
use crate::profile::Profile;
use crate::schema::keywords;

/// The top-level fields that hold the conversation.
const HISTORY: [&str; 5] = ["input", "messages", "contents", "system", "systemInstruction"];
/// The top-level objects whose fields are settings that do not depend on each other.
const SETTING_GROUPS: [&str; 6] =
    ["generationConfig", "inferenceConfig", "options", "text", "output_config", "reasoning"];
/// The settings that say what is asked for, what form the answer has, or what the provider may do.
const REQUIRED_SETTINGS: &[&str] = &[
    "model",
    "stream",
    "type",
    "generate",
    "instructions",
    "previous_response_id",
    "conversation",
    "prompt",
    "toolConfig",
    "anthropic_version",
    "mcp_servers",
    "container",
    "format",
    "response_format",
    "responseMimeType",
    "responseJsonSchema",
    "truncate",
    "shift",
    "num_ctx",
    "n",
];
/// The fields of a message or a tool that hold more of them.
const CONTAINERS: [&str; 9] = [
    "toolSpec",
    "inputSchema",
    "content",
    "parts",
    "output",
    "tool_calls",
    "function",
    "functionDeclarations",
    "tools",
];
/// The fields that say what a message, a call or a tool is, or where an attachment is.
const IDENTITY: &[&str] = &[
    "role",
    "type",
    "id",
    "name",
    "namespace",
    "call_id",
    "tool_call_id",
    "tool_use_id",
    "text",
    "input",
    "arguments",
    "description",
    "format",
    "execution",
    "summary",
    "thinking",
    "signature",
    "encrypted_content",
    "functionCall",
    "functionResponse",
    "source",
    "image_url",
    "images",
    "file",
    "file_id",
    "file_url",
    "fileData",
    "toolChoice",
    "toolUse",
    "toolResult",
];
const SCHEMAS: [&str; 4] = ["parameters", "json", "input_schema", "parametersJsonSchema"];
/// A longer value in a message is content, such as a file, and not a setting.
const MAX_SETTING_BYTES: usize = 64;
/// Names and values are logged and stored, so only short identifiers are used.
const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 16;
/// How a path starts that stands for a field of any message or tool.
const ANYWHERE: &str = "*.";

/// A field that a request can do without.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OptionalField {
    /// Such as `seed`, `reasoning.summary` or `*.cache_control`.
    pub path: String,
    /// Its value, if that is a number or a short word.
    pub value: Option<String>,
    /// Leaving it out may do harm, so that is tried only if an error names it.
    pub only_if_named: bool,
}

impl OptionalField {
    pub fn name(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

/// All that one request can do without.
#[derive(Debug, Default)]
pub struct OptionalParts {
    /// An object comes before its own fields.
    pub fields: BTreeSet<OptionalField>,
    /// The keywords of the tools' schemas, each with whether it is left out only if an error names it.
    pub keywords: Vec<(String, bool)>,
}

/// What to leave out of a request.
#[derive(Debug, Default)]
pub struct LeftOut<'a> {
    /// The path of each field, with a value if the field is left out only when it has that value.
    pub fields: Vec<(&'a str, Option<&'a str>)>,
    pub keywords: BTreeSet<&'a str>,
}

/// What decides which fields of a request are optional.
#[derive(Clone, Copy)]
pub struct FieldRules<'a> {
    pub protocol: UpstreamProtocol,
    pub profile: &'a Profile,
    /// In a spliced request the provider applies the stop sequences, and otherwise ferrodex does.
    pub is_spliced: bool,
}

impl FieldRules<'_> {
    pub fn optional_parts(self, body: Bytes) -> OptionalParts {
        let Ok(document) = Document::parse(body) else { return OptionalParts::default() };
        let mut rewrite = Rewrite::new(self, &LeftOut::default());
        rewrite.reads_history = true;
        rewrite.write(document.root(), Area::Top, &mut Writer::default());
        let keywords = rewrite.found_keywords.into_iter().filter(|keyword| is_identifier(keyword, MAX_NAME_BYTES));
        let keywords = keywords.map(|keyword| (keyword.clone(), keywords::is_plain(&keyword))).collect();
        OptionalParts { fields: rewrite.found_fields, keywords }
    }

    /// Returns the new body, and the path or keyword of each thing that was there to leave out.
    pub fn without(self, body: Bytes, left_out: &LeftOut<'_>) -> (Rope, BTreeSet<String>) {
        let Ok(document) = Document::parse(body.clone()) else { return (body.into(), BTreeSet::new()) };
        let mut rewrite = Rewrite::new(self, left_out);
        let mut writer = Writer::default();
        rewrite.write(document.root(), Area::Top, &mut writer);
        if rewrite.removed.is_empty() { (body.into(), rewrite.removed) } else { (writer.finish(), rewrite.removed) }
    }

    /// Returns how much the field `name` of `parent` is needed, and the area that its value is, if that is looked into.
    fn classify<'n>(
        self,
        area: Area<'_>,
        name: &'n str,
        value: Json<'_>,
        parent: Json<'_>,
    ) -> (Need, Option<Area<'n>>) {
        match area {
            Area::Top if self.profile.extra_body.contains_key(name) => (Need::Required, None),
            Area::Top if HISTORY.contains(&name) => (Need::Required, Some(Area::History)),
            Area::Top if name == "toolConfig" && self.protocol == UpstreamProtocol::Converse => {
                (Need::Required, Some(Area::Tools))
            }
            Area::Top if name == "tools" => (Need::Required, Some(Area::Tools)),
            Area::Top if SETTING_GROUPS.contains(&name) && value.is_object() => {
                let has_required = value.fields().any(|(key, _)| REQUIRED_SETTINGS.iter().any(|name| key.is(name)));
                (if has_required { Need::Required } else { Need::Optional }, Some(Area::Group(name)))
            }
            Area::Top => match self.need_of_setting(name, value) {
                Need::Optional if value.fields().nth(1).is_some() && !name.ends_with("metadata") => {
                    (Need::Optional, Some(Area::Setting(name)))
                }
                need => (need, None),
            },
            Area::Group(_) if REQUIRED_SETTINGS.contains(&name) => (Need::Required, None),
            Area::Group(_) => (Need::Optional, None),
            Area::Setting(_) if name == "type" => (Need::Required, None),
            Area::Setting(_) => (Need::OnlyIfNamed, None),
            Area::History if name == "tools" => (Need::Required, Some(Area::Tools)),
            Area::History | Area::Tools if CONTAINERS.contains(&name) => {
                (Need::Required, Some(if area == Area::Tools { Area::Tools } else { Area::History }))
            }
            Area::History | Area::Tools if IDENTITY.contains(&name) => (Need::Required, None),
            Area::History if name == "cache_control" => (Need::Optional, None),
            Area::History if name.starts_with("reasoning") || value.bytes().len() <= MAX_SETTING_BYTES => {
                (Need::OnlyIfNamed, None)
            }
            // The client relies on every call of a strict tool matching its schema.
            Area::Tools if SCHEMAS.contains(&name) && !is_true(parent.get("strict")) => {
                (Need::Required, Some(Area::Schema))
            }
            Area::Tools if !SCHEMAS.contains(&name) && (name != "strict" || !is_true(value)) => (Need::Optional, None),
            Area::History | Area::Tools | Area::Schema => (Need::Required, None),
        }
    }

    fn need_of_setting(self, name: &str, value: Json<'_>) -> Need {
        match name {
            "tool_choice" if value.is("auto") || value.get("type").is("auto") => Need::Optional,
            "tool_choice" => Need::Required,
            "max_tokens" if self.protocol == UpstreamProtocol::Anthropic => Need::Required,
            "stop" | "stop_sequences" if self.is_spliced => Need::Required,
            // OpenAI keeps a conversation unless it is told not to.
            "store" if self.profile.dialect.is_openai() => Need::Required,
            _ if REQUIRED_SETTINGS.contains(&name) => Need::Required,
            _ => Need::Optional,
        }
    }

    /// Whether a tool must stay as it is. The settings of a hosted tool limit what the provider may do, and OpenAI
    /// checks Codex's sub-agent tools against its own copy of them.
    fn is_fixed_tool(self, tool: Json<'_>) -> bool {
        let kind = tool.get("type");
        let is_hosted = kind.is_set() && !["function", "custom", "namespace"].iter().any(|known| kind.is(known));
        is_hosted || (self.is_spliced && kind.is("namespace") && tool.get("name").is("collaboration"))
    }
}

/// A part of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Area<'a> {
    Top,
    /// The top-level object with this name, which is one of [`SETTING_GROUPS`].
    Group(&'a str),
    /// Any other top-level object, whose fields may be valid only together.
    Setting(&'a str),
    History,
    Tools,
    Schema,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Required,
    OnlyIfNamed,
    Optional,
}

/// One pass over a body, which copies it without what is to be left out, and notes all that could be.
struct Rewrite<'a> {
    rules: FieldRules<'a>,
    left_out: LeftOut<'a>,
    /// The history is most of a body, so it is copied whole unless something in it is to change.
    reads_history: bool,
    found_fields: BTreeSet<OptionalField>,
    found_keywords: BTreeSet<String>,
    removed: BTreeSet<String>,
}

impl<'a> Rewrite<'a> {
    fn new(rules: FieldRules<'a>, left_out: &LeftOut<'a>) -> Self {
        let has_nested_field = left_out.fields.iter().any(|(path, _)| path.starts_with(ANYWHERE));
        Self {
            rules,
            reads_history: has_nested_field || (rules.is_spliced && !left_out.keywords.is_empty()),
            left_out: LeftOut { fields: left_out.fields.clone(), keywords: left_out.keywords.clone() },
            found_fields: BTreeSet::new(),
            found_keywords: BTreeSet::new(),
            removed: BTreeSet::new(),
        }
    }

    fn write(&mut self, json: Json<'_>, area: Area<'_>, writer: &mut Writer) {
        match area {
            Area::Schema => self.write_schema(json, writer),
            Area::History if !self.reads_history => writer.value(&json),
            Area::Tools if self.rules.is_fixed_tool(json) => writer.value(&json),
            _ if json.is_object() => writer.object(|writer| self.write_fields(json, area, writer)),
            _ if json.is_array() => writer.array(|writer| {
                for element in json.elements() {
                    self.write(element, area, writer);
                }
            }),
            _ => writer.value(&json),
        }
    }

    fn write_fields(&mut self, object: Json<'_>, area: Area<'_>, writer: &mut Writer) {
        for (key, value) in object.fields() {
            let name = key.str().unwrap_or_default();
            let (need, inner_area) = self.rules.classify(area, &name, value, object);
            if need != Need::Required && is_identifier(&name, MAX_NAME_BYTES) {
                let path = match area {
                    Area::Top => name.to_string(),
                    Area::Group(parent) | Area::Setting(parent) => format!("{parent}.{name}"),
                    Area::History | Area::Tools | Area::Schema => format!("{ANYWHERE}{name}"),
                };
                let field = OptionalField { path, value: short_value(value), only_if_named: need == Need::OnlyIfNamed };
                if self.is_left_out(&field) {
                    self.removed.insert(field.path);
                    continue;
                }
                self.found_fields.insert(field);
            }
            match inner_area {
                Some(inner_area) => self.write(value, inner_area, writer.key(&key)),
                None => writer.key(&key).value(&value),
            }
        }
    }

    fn is_left_out(&self, field: &OptionalField) -> bool {
        let has_value = |value: &Option<&str>| value.is_none() || *value == field.value.as_deref();
        self.left_out.fields.iter().any(|(path, value)| *path == field.path && has_value(value))
    }

    fn write_schema(&mut self, json: Json<'_>, writer: &mut Writer) {
        let Ok(mut schema) = serde_json::from_slice::<Value>(json.bytes()) else { return writer.value(&json) };
        let mut found = BTreeSet::new();
        keywords::collect(&mut schema, &mut found);
        let removed: Vec<&String> =
            found.iter().filter(|name| self.left_out.keywords.contains(name.as_str())).collect();
        if removed.is_empty() {
            writer.value(&json);
        } else {
            keywords::remove(&mut schema, &self.left_out.keywords);
            writer.value(&schema);
        }
        self.removed.extend(removed.into_iter().cloned());
        self.found_keywords.extend(found);
    }
}

fn is_true(value: Json<'_>) -> bool {
    value.bool() == Some(true)
}

fn is_identifier(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-$. ".contains(&byte))
}

fn short_value(value: Json<'_>) -> Option<String> {
    let text = if value.f64().is_some() { String::from_utf8_lossy(value.bytes()) } else { value.str()? };
    (is_identifier(&text, MAX_VALUE_BYTES) && !text.contains(' ')).then(|| text.into_owned())
}

#[cfg(test)]
mod tests;
