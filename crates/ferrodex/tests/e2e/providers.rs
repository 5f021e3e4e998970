//! One set of scenarios, run against every protocol and every strict vendor.

use ferrodex_testkit::items::*;
use ferrodex_testkit::{Part, Profile, Rig, Route, Transport, Upstream, Vendor, case};
use serde_json::{Value, json};

use crate::{idle_rig, rig, rig_with};

/// A running proxy with a provider for each strict Chat vendor, besides the usual ones.
struct Fleet {
    rig: Rig,
    others: Vec<(String, Upstream)>,
}

impl Fleet {
    async fn start() -> Self {
        let (mut rig, mut others) = (idle_rig().await, Vec::new());
        for (preset, profile) in Profile::PRESETS {
            others.push((format!("{preset}/m"), rig.add_provider(preset, Vendor::Chat(profile), "m").await));
        }
        others.push(("bound/claude-opus-5-5".into(), rig.add_provider("bound", Vendor::Anthropic, "m").await));
        rig.start().await;
        Self { rig, others }
    }

    /// Each routed model, with the stand-in that serves it.
    fn routed(&self) -> impl Iterator<Item = (&str, &Upstream)> {
        let usual = Route::ROUTED.map(|route| (route.model(), self.rig.upstream(route)));
        let others = self.others.iter().map(|(model, upstream)| (&**model, upstream));
        usual.into_iter().chain(others).inspect(|(model, _)| case(model))
    }

    fn all(&self) -> impl Iterator<Item = (&str, &Upstream)> {
        [(NATIVE, &self.rig.native)].into_iter().inspect(|(model, _)| case(model)).chain(self.routed())
    }
}

fn step() -> [Part; 2] {
    [Part::think("Look first."), Part::call("exec_command", json!({"cmd": "ls"}))]
}

fn arguments(call: &Value) -> Value {
    serde_json::from_str(call["arguments"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn every_kind_of_tool_is_called_in_parallel_and_comes_back_as_declared() {
    let fleet = Fleet::start().await;
    let (space, long, string) = (format!("mcp__{}", "server".repeat(7)), "thing.".repeat(7), json!({"type": "string"}));
    let awkward =
        json!({"oneOf": [{"properties": {"a": {"$ref": "#/$defs/a", "type": "string"}}}], "$defs": {"a": string}});
    let more = [
        namespace(&space, &[function(&long, json!({"q": {"type": ["string", "null"]}}))]),
        namespace("one", &[function("twin", json!({}))]),
        with(function("one__twin", json!({})), json!({"description": "<flat twin>"})),
        with(function("awkward", json!({})), json!({"parameters": awkward})),
        json!({"type": "tool_search", "execution": "client", "description": "<search>",
            "parameters": {"type": "object", "properties": {"query": string}}}),
        json!({"type": "web_search", "external_web_access": true}),
    ];
    let (tools, patch) = ([&tools()[..], &more].concat(), "*** Begin Patch\n+héllo \"wörld\"\\n\n*** End Patch");
    for (model, upstream) in fleet.routed() {
        let caller = fleet.rig.caller();
        let turn = async |items: &[Value]| {
            caller.send(Transport::Sse, with(caller.request(model, items), json!({"tools": tools}))).await.ok()
        };
        upstream.script([
            Part::call("exec_command", json!({"cmd": "5.0", "yield_time_ms": 5000.0, "share": 0.5})),
            Part::call("apply_patch", patch),
            Part::call(&long, json!({"q": "x"})),
            Part::call("twin", json!({})),
            Part::call("flat twin", json!({})),
            Part::call("search", json!({"query": "late"})),
        ]);
        let reply = turn(&[user("Go.")]).await;
        let calls = reply.calls();
        let expected = json!([
            ["function_call", null, "exec_command"],
            ["custom_tool_call", null, "apply_patch"],
            ["function_call", space, long],
            ["function_call", "one", "twin"],
            ["function_call", null, "one__twin"],
            ["tool_search_call", null, null],
        ]);
        assert_eq!(
            calls.iter().map(|it| json!([it["type"], it["namespace"], it["name"]])).collect::<Value>(),
            expected
        );
        assert_eq!(arguments(&calls[0]), json!({"cmd": "5.0", "yield_time_ms": 5000, "share": 0.5}));
        assert_eq!((&calls[1]["input"], &calls[5]["arguments"]), (&json!(patch), &json!({"query": "late"})));

        let found = json!({"type": "tool_search_output", "call_id": calls[5]["call_id"], "execution": "client",
            "status": "completed", "tools": [namespace("late", &[function("found", json!({}))])]});
        upstream.script([Part::call("found", json!({}))]);
        let reply = turn(&[reply.after(&[user("Go.")]), vec![found]].concat()).await;
        assert_eq!([&reply.calls()[0]["namespace"], &reply.calls()[0]["name"]], ["late", "found"]);
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn tools_in_the_history_count_only_while_the_request_lists_none() {
    let rig = rig().await;
    let declares = |name| json!({"type": "additional_tools", "role": "developer", "tools": [namespace("functions", &[function(name, json!({}))])]});
    let history = [declares("first_tool"), user("Go."), declares("added_tool")];
    for route in Route::ROUTED {
        case(route);
        let mut lite = rig.caller().request(route.model(), &history);
        lite.as_object_mut().unwrap().shift_remove("tools");
        rig.upstream(route).script([Part::call("first_tool", json!({})), Part::call("added_tool", json!({}))]);
        let calls = rig.caller().send(Transport::Sse, lite).await.ok().calls();
        assert!(calls[1]["name"] == "added_tool" && calls.iter().all(|call| call["namespace"].is_null()));
        rig.turn(route.model(), &history).await.ok();
        assert!(!rig.upstream(route).last().holds("_tool>"));
    }
}

#[tokio::test]
async fn images_and_output_schemas_reach_every_model() {
    let fleet = Fleet::start().await;
    let history = [shown([text_part("See."), image_part(PIXEL)]), call("c1"), output("c1", [image_part(PIXEL)])];
    let schema = json!({"type": "object", "properties": {"verdict_field": {"type": "string"}},
        "required": ["verdict_field"], "additionalProperties": false});
    let options = json!({"text": {"format": {"type": "json_schema", "name": "out", "strict": true, "schema": schema}},
        "tool_choice": {"type": "function", "name": "exec_command"}});
    for (model, upstream) in fleet.all() {
        let caller = fleet.rig.caller();
        caller.send(Transport::Sse, with(caller.request(model, &history), options.clone())).await.ok();
        assert_eq!(upstream.last().raw.matches("iVBORw0").count(), 2);
        assert!(upstream.last().raw.contains("verdict_field"));
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn what_a_model_cannot_take_becomes_a_note_and_a_loss_in_the_log() {
    let mut rig = rig_with(|config| config["providers"]["chat"]["noVisionModels"] = json!(["m"])).await;
    let pdf = json!({"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"});
    let history = [shown([text_part("See."), image_part(PIXEL), pdf])];
    let hosted = json!({"tools": [{"type": "web_search"}]});
    rig.caller().send(Transport::Sse, with(rig.caller().request("chat/m", &history), hosted)).await.ok();
    let sent = rig.chat.last();
    assert!(!sent.holds("iVBORw0") && !sent.holds("JVBERi0x") && sent.holds("takes only text"));
    for route in [Route::Claude, Route::Gemini] {
        rig.turn(route.model(), &history).await.ok();
        assert!(rig.upstream(route).last().holds("JVBERi0x"), "{route:?}");
    }
    let rows = rig.logs().await;
    let losses: Vec<_> = rows[0]["losses"].as_array().unwrap().iter().map(|loss| &loss["what"]).collect();
    assert_eq!(losses, ["hosted tool left out", "image left out", "document left out"]);
}

#[tokio::test]
async fn any_damaged_history_is_made_valid_at_the_first_send_and_keeps_its_words() {
    let fleet = Fleet::start().await;
    let identified = |item, id: &str| with(item, json!({"id": id}));
    let thought = json!({"type": "reasoning", "id": "rs_gone", "summary": [], "status": "completed",
        "content": [{"type": "reasoning_text", "text": "Hm."}]});
    let patch =
        json!({"type": "custom_tool_call", "id": "fc_1", "call_id": "p", "name": "apply_patch", "input": "KEPT"});
    let search =
        json!({"type": "web_search_call", "status": "completed", "action": {"type": "search", "queries": ["KEPT"]}});
    let long = "c".repeat(90);
    let histories = [
        vec![user("KEPT"), call("lost"), user("Well?")],
        vec![user("KEPT"), call("last")],
        vec![output("stray", "KEPT")],
        vec![output("early", "KEPT"), call("early")],
        vec![assistant("KEPT")],
        vec![call("a"), call("b"), user("Wait."), output("b", "KEPT"), said("developer", "Note."), output("a", "")],
        vec![call("a"), assistant("Meanwhile."), output("a", "ok"), output("a", "KEPT")],
        vec![call("same"), output("same", "ok"), call("same"), output("same", "KEPT")],
        vec![call("run:0"), output("run:0", "ok"), call(&long), output(&long, "KEPT"), call(""), output("", "ok")],
        vec![call_of("a", "exec_command", r#"{"KEPT":1 "b":2}"#), output("a", "ok")],
        vec![call_of("a", "no such.tool", ""), output("a", "KEPT"), call_of("b", "", "[1]"), output("b", "ok")],
        vec![call("a"), output("a", json!({"$ref": "#/KEPT"}))],
        vec![
            identified(assistant("KEPT"), "resp_1_msg"),
            patch,
            json!({"type": "custom_tool_call_output", "call_id": "p", "output": "ok"}),
        ],
        vec![identified(user("KEPT"), "msg_twice"), identified(user("Again."), "msg_twice")],
        vec![user("KEPT"), thought, reasoning("not a token"), assistant(""), user("  "), shown([])],
        vec![shown([text_part("KEPT"), image_part("nonsense"), image_part("data:text/html;base64,AAAA")])],
        vec![user("Go."), search, said("system", "Late rule."), user("More.")],
        vec![user("KEPT"), compaction_trigger(), user("More.")],
        vec![
            json!({"role": "user", "content": "KEPT"}),
            json!({"type": "message", "role": "assistant", "content": [text_part("Hm.")]}),
        ],
        vec![user("KEPT"), json!(null), json!(7), json!({})],
    ];
    for (model, upstream) in fleet.all() {
        for history in &histories {
            case((model, json!(history).to_string()));
            fleet.rig.turn(model, history).await.ok();
            let sends = upstream.take_sends();
            assert_eq!(sends[0].refused, None);
            assert!(sends[0].raw.contains("KEPT"));
        }
    }
}

#[tokio::test]
async fn reasoning_and_signatures_return_to_their_own_model_alone_after_a_crash() {
    let mut fleet = Fleet::start().await;
    let mut histories = Vec::new();
    for (model, upstream) in fleet.routed() {
        upstream.script(step());
        let reply = fleet.rig.turn(model, &[user("Go.")]).await.ok();
        assert_eq!(reply.reasoning(), "Look first.");
        histories.push(reply.after(&[user("Go.")]));
    }
    fleet.rig.crash_and_restart().await;
    for ((model, upstream), history) in fleet.routed().zip(&histories) {
        fleet.rig.turn(model, history).await.ok();
        let sent = upstream.last();
        // Gemini's signature stands for its reasoning.
        assert!(sent.holds("Look first.") || model == Route::Gemini.model());
        assert!(upstream.issued().iter().all(|seal| sent.holds(seal)));
        upstream.assert_refused_nothing();
        fleet.rig.turn("backup/m", history).await.ok();
        let sent = fleet.rig.backup.last();
        assert!(!sent.holds("Look first.") && !upstream.issued().iter().any(|seal| sent.holds(seal)));
    }
}

#[tokio::test]
async fn redacted_thinking_returns_exactly_and_in_its_place() {
    let rig = rig().await;
    let redacted = json!({"type": "redacted_thinking", "data": "c2VjcmV0+/=="});
    let [think, call] = step();
    rig.claude.script([think, Part::Verbatim(redacted.clone()), Part::text("Doing."), call]);
    let model = Route::Claude.model();
    rig.turn(model, &rig.turn(model, &[user("Go.")]).await.ok().after(&[user("Go.")])).await.ok();
    let blocks = rig.claude.last().body["messages"][1]["content"].take();
    let kinds: Vec<_> = blocks.as_array().unwrap().iter().map(|block| &block["type"]).collect();
    assert_eq!(kinds, ["thinking", "redacted_thinking", "text", "tool_use"]);
    assert_eq!(blocks[1], redacted);
}

#[tokio::test]
async fn one_thread_survives_every_change_of_model() {
    let fleet = Fleet::start().await;
    let models: Vec<_> = fleet.all().collect();
    let pairs = (0..5).flat_map(|from| (0..from).flat_map(move |to| [from, to]));
    let mut history = vec![user("KEPT")];
    for (model, upstream) in pairs.chain(0..models.len()).chain(0..models.len()).map(|at| models[at]) {
        case(model);
        upstream.script(step());
        history = fleet.rig.turn(model, &history).await.ok().after(&history);
        let sent = upstream.last();
        let mut foreign = models.iter().filter(|(other, _)| *other != model).flat_map(|(_, other)| other.issued());
        assert!(sent.holds("KEPT") && !foreign.any(|seal| sent.raw.contains(&seal)));
        upstream.assert_refused_nothing();
    }
}

#[tokio::test]
async fn longer_history_only_appends_upstream() {
    let rig = rig().await;
    let keys = ["input", "messages", "messages", "contents", "input"];
    for (route, key) in Route::ALL.into_iter().zip(keys) {
        case(route);
        let upstream = rig.upstream(route);
        upstream.always(step());
        let (mut history, mut before) = (vec![user("Go."), call("run:0"), user("Well?")], String::new());
        for more in [vec![], vec![assistant("Done."), said("developer", "New rules."), user("More.")], vec![]] {
            history.extend(more);
            history = rig.turn(route.model(), &history).await.ok().after(&history);
            let sent = upstream.last().body;
            // The marks of Anthropic's cache move on with the thread.
            let now = sent[key].to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "");
            assert!(now.starts_with(&before), "{now}\ndoes not start with\n{before}");
            before = now[..now.len() - 1].into();
        }
    }
    assert!(rig.claude.last().raw.contains("cache_control"));
}

#[tokio::test]
async fn plaintext_option_gets_a_readable_task_from_a_native_parent() {
    let rig = rig_with(|config| config["plaintextV2AgentMessages"] = true.into()).await;
    let declared = json!({"type": "additional_tools", "role": "developer", "tools": tools()});
    for via in Transport::ALL {
        for (tools, first) in [(json!(tools()), user("Go.")), (Value::Null, declared.clone())] {
            case((via, tools.is_null()));
            let request = |items: &[Value]| with(rig.caller().request(NATIVE, items), json!({"tools": tools}));
            rig.native.script([Part::call("spawn_agent", json!({"task_name": "w", "message": "Count the files."}))]);
            let history = [first];
            let reply = rig.caller().send(via, request(&history)).await.ok();
            let call = &reply.calls()[0];
            assert_eq!((&call["namespace"], &call["encrypted_function_args"]), (&json!("collaboration"), &json!([])));
            assert_eq!(arguments(call)["message"], "Count the files.");
            rig.caller().send(via, request(&reply.after(&history))).await.ok();
            let sent = rig.native.last();
            let space = sent.items("function_call")[0]["namespace"].as_str().unwrap().to_owned();
            assert!(space != "collaboration" && sent.raw.contains(&format!(r#""name":"{space}""#)));
        }
    }
    rig.native.assert_refused_nothing();
}

#[tokio::test]
async fn openai_and_azure_get_codexs_extensions_less_what_they_refuse() {
    let mut rig = idle_rig().await;
    let api = rig.add_provider("api", Vendor::OpenAi, "gpt-5").await;
    let azure = rig.add_provider("az", Vendor::OpenAi, "gpt-5").await;
    let providers = &mut rig.config["providers"];
    providers["api"] = with(providers["api"].take(), json!({"quirks": ["openai-backed"], "websockets": true}));
    providers["az"]["adapter"] = "azure".into();
    rig.start().await;
    let unnamed = with(namespace("functions", &[function("inner", json!({}))]), json!({"description": ""}));
    let tools = [tools(), vec![unnamed, namespace("image_gen", &[])]].concat();
    let first = with(user("Go."), json!({"internal_chat_message_metadata_passthrough": {"turn_id": "t"}}));
    let keys = [(&api, "api/gpt-5", ["Bearer sk-test-api", ""]), (&azure, "az/gpt-5", ["", "sk-test-az"])];
    for (upstream, model, key) in keys {
        for via in Transport::STREAMS {
            case((model, via));
            let mut history = vec![first.clone(), agent_message(&lookalike())];
            upstream.script([Part::think("Plan."), Part::call("apply_patch", "*** Begin Patch")]);
            for _ in 0..2 {
                let body = with(rig.caller().request(model, &history), json!({"tools": tools}));
                history = rig.caller().send(via, body).await.ok().after(&history);
            }
            let sent = upstream.last();
            assert_eq!((sent.transport, &sent.body["model"], sent.blobs().len()), (via, &json!("gpt-5"), 1));
            assert_eq!(["authorization", "api-key"].map(|name| sent.header(name)), key);
            assert!(sent.header("chatgpt-account-id").is_empty() && sent.items("custom_tool_call").len() == 1);
            assert_eq!(sent.body["tools"] == json!(tools), model == "api/gpt-5");
        }
        upstream.assert_refused_nothing();
    }
    assert!(!azure.last().holds("image_gen") && !azure.last().raw.contains(r#""description":"""#));
}
