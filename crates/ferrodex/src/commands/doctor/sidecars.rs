//! Tests web search and vision, with one real call of each.

use anyhow::Result;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::display::counted;
use ferrodex_server::SidecarTest;
use reqwest::Method;

use crate::clients::launcher;
use crate::commands::findings::Finding;
use crate::daemon::instance::Instance;
use crate::home::Home;
use crate::terminal::Activity;

const NOT_TESTED: &str = "only Codex has that login, so it is not tested";

pub(super) async fn check(config: &ResolvedConfig, home: &Home, is_offline: bool) -> Result<Vec<Finding>> {
    let (search, vision) = (config.sidecars.search.as_ref(), config.sidecars.vision.as_ref());
    let can_test =
        search.is_some_and(|search| !search.needs_login()) || vision.is_some_and(|vision| !vision.model.needs_login);
    let test = if can_test && !is_offline { run_test(home).await? } else { SidecarTest::default() };
    let untested = |subject: &str, message: String, needs_login: bool| {
        Finding::ok(subject, if needs_login { format!("{message}; {NOT_TESTED}") } else { message })
    };

    let mut findings = Vec::new();
    if let Some(search) = search {
        let message = format!("queries go to {}", search.recipient());
        findings.push(match test.search {
            None => untested("search", message, search.needs_login()),
            Some(Ok(0)) => Finding::warn("search", format!("{message}, which found nothing"), "try another backend"),
            Some(Ok(count)) => {
                Finding::ok("search", format!("{message}, which found {}", counted(count as u64, "page")))
            }
            Some(Err(error)) => Finding::fail("search", error, "correct `webSearchSidecar`"),
        });
    }
    if let Some(vision) = vision {
        let message = format!("images go to {}", vision.model.recipient());
        findings.push(match test.vision {
            None => untested("vision", message, vision.model.needs_login),
            Some(Ok(description)) if names_red(&description) => {
                Finding::ok("vision", format!("{message}, which described a test image"))
            }
            Some(Ok(_)) => Finding::warn(
                "vision",
                format!("{message}, which did not say that a red square is red"),
                "set `visionSidecar.model` to a model that takes images",
            ),
            Some(Err(error)) => Finding::fail("vision", error, "correct `visionSidecar`"),
        });
    }
    Ok(findings)
}

fn names_red(description: &str) -> bool {
    description.split(|c: char| !c.is_alphabetic()).any(|word| word.eq_ignore_ascii_case("red"))
}

/// A running proxy makes the calls if there is one, since its keys are the ones that turns use.
async fn run_test(home: &Home) -> Result<SidecarTest> {
    let _activity = Activity::show("Testing search and vision");
    let call = async |proxy: &Instance| proxy.call(home, Method::POST, &["sidecars", "test"]).await;
    let reply = match Instance::serving(home)?.first() {
        Some(running) => call(running).await?,
        None => launcher::with_private_proxy(home, call).await?,
    };
    Ok(serde_json::from_value(reply)?)
}
