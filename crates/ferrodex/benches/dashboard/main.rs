//! Measures how the dashboard's pages slow down as the log grows, and takes screenshots of them.
//!
//! - `cargo bench --bench dashboard` times each page of the real binary with 10,000 and with 1,000,000 log rows, and
//!   fails if one takes more than three times as long.
//! - `cargo bench --bench dashboard -- screenshots FOLDER` saves each page with an empty and a full log, in a light,
//!   a dark and a narrow window.
#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "a benchmark prints, and stops at its first error")]

mod sample;

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ferrodex_testkit::{Browser, Rig};
use serde_json::json;

const ROWS: [u64; 2] = [10_000, 1_000_000];
const MAX_RATIO: f64 = 3.0;
const ROUNDS: usize = 41;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments[..] {
        [mode, folder] if mode == "screenshots" => screenshots(Path::new(folder)).await,
        _ => compare().await,
    }
}

/// Starts a proxy whose log has `rows` requests.
async fn start_proxy(rows: u64) -> Rig {
    let mut rig = Rig::new(env!("CARGO_BIN_EXE_ferrodex")).await;
    let native = rig.config["providers"]["openai"].take();
    rig.config["providers"] = json!({"openai": native});
    if rows > 0 {
        for (name, model, _) in &sample::MODELS[1..] {
            rig.config["providers"][name] = rig.chat.provider("sk-sample", model);
        }
        let targets = sample::MODELS[1..3].iter().map(|(name, model, _)| json!({"provider": name, "model": model}));
        rig.config["combos"] = json!({"main": {"targets": targets.collect::<Vec<_>>()}});
    }
    rig.write_config();
    rig.start_as(&[if rows > 0 { "start" } else { "serve" }, "--port", "0"]).await;
    let key_flags: [&[&str]; 4] = [
        &["--monthly-budget", "200"],
        &[],
        &["--models", "deepseek/*,ollama/qwen3-coder", "--rpm", "60", "--daily-budget", "0.5"],
        &["--expires", "45d"],
    ];
    for (name, key_flags) in sample::KEYS.into_iter().zip(key_flags).filter(|_| rows > 0) {
        rig.run(&[&["key", "create", name], key_flags].concat()).await.ok();
    }
    sample::fill(&rig.home().join("ferrodex.db"), rows).await;
    rig
}

/// Returns the name and the path of each page to time, for a log of `rows` requests.
fn pages(rows: u64) -> [(&'static str, String); 16] {
    let thread = sample::thread(rows - 100, 0);
    [
        ("Overview, 24 hours", "/".to_owned()),
        ("Overview, 30 days", "/?range=30d".to_owned()),
        ("Requests", "/requests".to_owned()),
        ("Requests, far back", format!("/requests?before={}", rows / 10)),
        ("Requests of a model", "/requests?target=ollama/qwen3-coder".to_owned()),
        ("Requests that failed", "/requests?only=failed".to_owned()),
        ("Requests, no match", "/requests?target=openai&only=failed".to_owned()),
        ("Requests of a thread", format!("/requests?thread={thread}&target=openai")),
        ("Requests of a key", "/requests?key=ci".to_owned()),
        ("One request", format!("/requests/{}", rows / 2)),
        ("Threads", "/threads".to_owned()),
        ("One thread", format!("/threads/one?id={thread}")),
        ("Keys", "/keys".to_owned()),
        ("Providers", "/providers".to_owned()),
        ("Routing", "/routing".to_owned()),
        ("Learned", "/learned".to_owned()),
    ]
}

/// Prints the median time of each page with the small and the large log.
async fn compare() -> ExitCode {
    let rigs = [start_proxy(ROWS[0]).await, start_proxy(ROWS[1]).await];
    println!("| Page | 10,000 rows | 1,000,000 rows | Ratio |\n|---|--:|--:|--:|");
    let mut worst: f64 = 0.0;
    for ((name, small), (_, large)) in pages(ROWS[0]).into_iter().zip(pages(ROWS[1])) {
        let mut times: [Vec<Duration>; 2] = Default::default();
        // The two proxies are timed alternately, so that a busy moment of the machine affects both.
        for _ in 0..ROUNDS {
            for ((rig, path), times) in rigs.iter().zip([&small, &large]).zip(&mut times) {
                let began = Instant::now();
                assert_eq!(rig.caller().get(path).await.status, 200, "{path}");
                times.push(began.elapsed());
            }
        }
        let [small, large] = times.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e3);
        println!("| {name} | {small:.1} ms | {large:.1} ms | {:.2} |", large / small);
        worst = worst.max(large / small);
    }
    if worst > MAX_RATIO { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

async fn screenshots(folder: &Path) -> ExitCode {
    let browser = Browser::start().await.expect("install Chromium and its chromedriver");
    std::fs::create_dir_all(folder).unwrap();
    for (state, rows) in [("empty", 0), ("busy", ROWS[0])] {
        let rig = start_proxy(rows).await;
        browser.open(rig.run(&["dashboard", "--no-open"]).await.ok().stdout.trim()).await;
        browser.sees("Live").await;
        let mut pages = ["", "requests", "threads", "keys", "providers", "routing", "learned"]
            .map(|page| (page, format!("/{page}")))
            .to_vec();
        if rows > 0 {
            pages.extend([("month", "/?range=30d".to_owned())]);
            for (name, only) in [("repaired", "resent"), ("failed", "failed")] {
                browser.open(&format!("{}/requests?only={only}", rig.origin())).await;
                let link = browser.until("document.querySelector('.cover')?.getAttribute('href') ?? null").await;
                let link = link.as_str().unwrap().split('?').next().unwrap();
                pages.push((name, link.to_owned()));
                if name == "repaired" {
                    let row: u64 = link.trim_start_matches("/requests/").parse().unwrap();
                    pages.push(("thread", format!("/threads/one?id={}", sample::thread(row - 1, 0))));
                }
            }
        }
        for (page, path) in pages {
            browser.open(&format!("{}{path}", rig.origin())).await;
            // Until the script has sent the token, the page asks to sign in.
            browser.counts("#error-page", 0).await;
            for (look, width, scheme) in [("light", 1280, "light"), ("dark", 1280, "dark"), ("narrow", 400, "light")] {
                browser.emulate(width, 600, scheme).await;
                let height = browser.evaluate("document.documentElement.scrollHeight").await.as_u64().unwrap();
                browser.emulate(width, height.min(1300), scheme).await;
                let name = format!("{state}-{}-{look}.png", if page.is_empty() { "overview" } else { page });
                std::fs::write(folder.join(name), browser.screenshot().await).unwrap();
            }
        }
    }
    ExitCode::SUCCESS
}
