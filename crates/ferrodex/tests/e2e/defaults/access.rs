//! Only the owner, or a key that the owner gave, spends or reads, and every turn counts.

use std::fs;

use ferrodex_testkit::items::user;
use ferrodex_testkit::{Answer, Caller, Frame, Part, Transport, case, chunk, eventually};
use serde_json::json;

use crate::keys::{holding, issue};
use crate::{idle_rig, rig, rig_with};

async fn status(caller: &Caller) -> u16 {
    caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.status
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn another_user_of_the_machine_can_neither_spend_nor_read() {
    use std::os::unix::fs::MetadataExt;

    let rig = rig().await;
    if rig.home().metadata().unwrap().uid() != 0 {
        return ferrodex_testkit::skip("root, to act as another user");
    }
    let body = json!({"model": "chat/m", "messages": [{"role": "user", "content": "Go."}]}).to_string();
    let post = ["-H", "content-type: application/json", "-d", &body];
    for (user_id, expected) in [(65534, "401"), (0, "200")] {
        for (url, flags) in [
            (format!("{}/v1/chat/completions", rig.origin()), &post[..]),
            (format!("{}/v1/chat/completions", rig.owner_url()), &post),
            (format!("{}/requests", rig.origin()), &[]),
            (format!("{}/metrics", rig.origin()), &[]),
        ] {
            let mut curl = rig.program("curl");
            curl.uid(user_id).current_dir("/").args(["-qs", "-o", "/dev/null", "-w", "%{http_code}", &url]).args(flags);
            assert_eq!(ferrodex_testkit::finish(&mut curl).await.stdout, expected, "{url}");
        }
    }
}

/// Executes its arguments under a seccomp filter that refuses netlink sockets, as some sandboxes do.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
const WITHOUT_NETLINK: &str = r#"
import ctypes, os, struct, sys
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
SOCKET, AF_NETLINK, REFUSE, ALLOW = 41, 16, 0x50001, 0x7FFF0000
program = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 3, SOCKET), (LOAD, 0, 0, 16), (JUMP_IF_EQUAL, 0, 1, AF_NETLINK),
           (RETURN, 0, 0, REFUSE), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0
os.execve(sys.argv[1], sys.argv[1:], {**os.environ, "PATH": os.environ.get("ONLY_PATH", os.environ["PATH"])})
"#;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[tokio::test]
async fn without_netlink_a_token_that_another_user_has_seen_is_not_enough() {
    use std::os::unix::fs::MetadataExt;

    use ferrodex_testkit::finish;

    let mut rig = idle_rig().await;
    if rig.home().metadata().unwrap().uid() != 0 {
        return ferrodex_testkit::skip("root, to act as another user");
    }
    let sandboxed = |rig: &ferrodex_testkit::Rig, subcommand: &str| {
        let mut python = rig.program("python3");
        python.args(["-c", WITHOUT_NETLINK, env!("CARGO_BIN_EXE_ferrodex"), subcommand]);
        python
    };
    crate::lifecycle::install_script(&mut rig, "codex", "echo launched");
    let without_lsof = finish(sandboxed(&rig, "codex").env("ONLY_PATH", rig.dir().join("bin"))).await;
    assert!(!without_lsof.failed_with(&["lsof"]).stdout.contains("launched"));

    rig.start_command(&mut sandboxed(&rig, "serve")).await;
    for (user_id, url, expected) in
        [(0, rig.origin(), "401"), (0, &rig.owner_url(), "200"), (65534, &rig.owner_url(), "401")]
    {
        let mut curl = rig.program("curl");
        curl.uid(user_id).current_dir("/").args([
            "-qs",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            &format!("{url}/metrics"),
        ]);
        assert_eq!(finish(&mut curl).await.stdout, expected, "{user_id} {url}");
    }
}

#[tokio::test]
async fn a_request_that_a_reverse_proxy_passed_on_is_not_the_owners() {
    let rig = rig().await;
    for header in ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"] {
        case(header);
        for caller in [rig.caller(), rig.owner()] {
            let caller = caller.header(header, "192.0.2.1");
            assert_eq!((status(&caller).await, caller.get("/requests").await.status), (401, 401));
        }
    }
    assert!(rig.chat.sends().is_empty());
}

#[tokio::test]
async fn once_a_key_exists_a_caller_cannot_leave_it_out() {
    let rig = rig().await;
    assert_eq!(status(&rig.caller()).await, 200);
    let key = issue(&rig, "colleague", &[]).await;
    eventually("the key to be required", async || status(&rig.caller()).await == 401).await;
    assert!(rig.turn("chat/m", &[user("Go.")]).await.body.contains("ferrodex key create"));
    assert_eq!((status(&rig.owner()).await, status(&holding(&rig, &key)).await), (200, 200));
    assert_eq!(holding(&rig, &key).get("/requests").await.status, 401);
}

#[tokio::test]
async fn a_key_in_the_path_goes_no_further() {
    let mut rig = rig().await;
    let key = issue(&rig, "colleague", &[]).await;
    let caller = Caller::bare(&format!("{}/k/{key}", rig.origin()));
    assert_eq!(status(&caller).await, 200);
    assert!(!caller.get("/no/such/route").await.body.contains(&key));
    assert_eq!(rig.logs().await[0]["clientKey"], "colleague");
    assert!(!format!("{:?}", rig.chat.last()).contains(&key) && !rig.traces().contains(&key));
}

#[cfg(unix)]
#[tokio::test]
async fn a_config_that_holds_keys_is_made_private() {
    use std::os::unix::fs::PermissionsExt;

    let mut rig = idle_rig().await;
    let file = rig.home().join("config.json");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    rig.start_as(&["serve", "--port", "0"]).await;
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[cfg(unix)]
#[tokio::test]
async fn the_sign_in_link_is_not_in_the_browsers_arguments() {
    use std::os::unix::fs::PermissionsExt;

    let mut rig = rig().await;
    crate::lifecycle::install_script(&mut rig, "browser", r#"printf %s "$*" >seen.part && mv seen.part seen"#);
    rig.env.push(("BROWSER".into(), "browser".into()));
    let link = rig.run(&["dashboard"]).await.ok().stdout;
    let seen = rig.workspace().join("seen");
    eventually("the browser", async || seen.exists()).await;
    let file = std::path::PathBuf::from(fs::read_to_string(seen).unwrap());
    assert!(fs::read_to_string(&file).unwrap().contains(link.trim()));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

async fn is_over_budget(caller: &Caller) -> bool {
    caller.turn(Transport::Sse, "chat/m", &[user("Go.")]).await.body.contains("budget")
}

fn costly_output(config: &mut serde_json::Value) {
    config["providers"]["chat"]["modelCosts"] = json!({"m": {"input": 0, "output": 1000}});
}

#[tokio::test]
async fn a_reply_with_no_usage_is_charged_by_an_estimate() {
    let mut rig = rig_with(costly_output).await;
    let caller = holding(&rig, &issue(&rig, "colleague", &["--daily-budget", "1"]).await);
    let reply = [chunk(json!({"content": "word ".repeat(3000)}), Some("stop")).into(), Frame::done()];
    rig.chat.script(Answer::Frames(reply.into()));
    assert_eq!([is_over_budget(&caller).await, is_over_budget(&caller).await], [false, true]);
    assert_eq!(rig.logs().await[0]["usageEstimated"], true);
}

#[tokio::test]
async fn a_turn_that_the_client_abandons_is_charged_for_what_it_got() {
    let rig = rig_with(costly_output).await;
    let caller = holding(&rig, &issue(&rig, "colleague", &["--daily-budget", "1"]).await);
    rig.chat.script([Part::text(&("word ".repeat(3000) + "END")), Part::Frame(Frame::Stall)]);
    let mut stream = caller.begin("/v1/responses", caller.request("chat/m", &[user("Go.")]).to_string()).await;
    stream.until("END").await;
    drop(stream);
    rig.chat.hung_up().await;
    eventually("the budget to be spent", async || is_over_budget(&caller).await).await;
}

#[tokio::test]
async fn a_key_with_a_budget_is_refused_a_model_or_tier_with_no_price() {
    let mut rig = idle_rig().await;
    let provider = &mut rig.config["providers"]["chat"];
    provider["baseUrl"] = "http://provider.invalid/v1".into();
    provider["proxy"] = rig.chat.origin().into();
    provider["allowHttp"] = true.into();
    provider["supportsServiceTier"] = true.into();
    rig.write_config();
    let key = issue(&rig, "colleague", &["--daily-budget", "1"]).await;
    rig.start().await;
    eventually("the warning", async || rig.printed().contains("whose price is not known")).await;
    holding(&rig, &key).turn(Transport::Sse, "chat/m", &[user("Go.")]).await.failed_with("models set-price");
    holding(&rig, &key).turn(Transport::Sse, "backup/m", &[user("Go.")]).await.ok();

    costly_output(&mut rig.config);
    rig.crash_and_restart().await;
    holding(&rig, &key).turn(Transport::Sse, "chat/m--fast", &[user("Go.")]).await.failed_with("m--fast");
    assert!(rig.chat.sends().is_empty());
    assert_eq!(status(&holding(&rig, &key)).await, 200);
}
