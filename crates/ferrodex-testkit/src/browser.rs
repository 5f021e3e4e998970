//! A real headless Chromium, driven over WebDriver.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::process::Group;
use crate::{Caller, skip, within};

/// WebDriver's name for the field that holds an element's id.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// It can resolve no name, so it reaches nothing but loopback. Dropping it ends it.
pub struct Browser {
    driver: Caller,
    session: String,
    _processes: (Group, Child),
    _home: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    /// `None`, after noting the skip, if there is no `chromedriver` on the path.
    pub async fn start() -> Option<Self> {
        let home = TempDir::new().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("HOME", home.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        #[cfg(unix)]
        command.process_group(0);
        let (port, group, child) = Self::start_driver(&mut command).await?;
        let arguments = [
            "--headless",
            // Chromium's sandbox refuses to run as root, which CI is.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--hide-scrollbars",
            "--window-size=1280,900",
            &format!("--user-data-dir={}", home.path().join("profile").display()),
        ];
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let driver = Caller::bare(&format!("http://127.0.0.1:{port}"));
        let mut browser = Self { driver, session: "/session".to_owned(), _processes: (group, child), _home: home };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    /// Returns the driver's port. It picks one that is free for IPv6, and exits if another test has that one for IPv4.
    async fn start_driver(command: &mut Command) -> Option<(String, Group, Child)> {
        let mut printed = String::new();
        for _ in 0..3 {
            let mut child = command.spawn().inspect_err(|_| skip("chromedriver")).ok()?;
            let (group, mut lines) = (Group(child.id()), BufReader::new(child.stdout.take().unwrap()).lines());
            printed.clear();
            while let Some(line) = within("chromedriver to start", lines.next_line()).await.unwrap() {
                if let Some((_, port)) = line.split_once("successfully on port ") {
                    return Some((port.trim_end_matches('.').to_owned(), group, child));
                }
                printed += &format!("{line}\n");
            }
            if !printed.contains("port not available") {
                break;
            }
        }
        panic!("chromedriver ended before it listened:\n{printed}")
    }

    async fn try_send(&self, method: Method, path: &str, body: Value) -> Result<Value, Value> {
        let request = self.driver.build(method, &format!("{}{path}", self.session)).body(body.to_string());
        let response = within("the browser", request.send()).await.unwrap();
        let is_ok = response.status().is_success();
        let value = serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap()["value"].take();
        if is_ok { Ok(value) } else { Err(value) }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.try_send(Method::POST, path, body).await.unwrap_or_else(|error| panic!("{path}: {}", error["message"]))
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until a JavaScript expression is neither false nor null, and returns its value.
    pub async fn until(&self, expression: &str) -> Value {
        let look = async {
            loop {
                match self.evaluate(expression).await {
                    Value::Null | Value::Bool(false) => tokio::time::sleep(Duration::from_millis(50)).await,
                    value => return value,
                }
            }
        };
        within(expression, look).await
    }

    /// Waits until the page shows `words`, and returns all that it shows.
    pub async fn sees(&self, words: &str) -> String {
        let text = format!("document.body?.innerText.includes({}) && document.body.innerText", json!(words));
        self.until(&text).await.as_str().unwrap().to_owned()
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text})).await;
    }

    /// Replaces the text of a field.
    pub async fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({})).await;
        self.type_into(selector, text).await;
    }

    /// Clicks a button that asks for confirmation, and confirms.
    pub async fn click_and_confirm(&self, selector: &str) {
        self.click(selector).await;
        self.post("/alert/accept", json!({})).await;
    }

    /// The visible text of the first element that matches, once there is one.
    pub async fn text_of(&self, selector: &str) -> String {
        let text = self.until(&format!("document.querySelector({})?.innerText ?? null", json!(selector))).await;
        text.as_str().unwrap().to_owned()
    }

    /// Waits until exactly `count` elements match.
    pub async fn counts(&self, selector: &str, count: usize) {
        self.until(&format!("document.querySelectorAll({}).length === {count}", json!(selector))).await;
    }

    /// Waits until the page no longer shows `words`.
    pub async fn no_longer_sees(&self, words: &str) {
        self.until(&format!("!document.body.innerText.includes({})", json!(words))).await;
    }

    /// Runs `visit` in a new tab, and then closes that and returns to this one.
    pub async fn in_another_tab(&self, visit: impl AsyncFnOnce()) {
        let tab = self.post("/window/new", json!({"type": "tab"})).await;
        self.post("/window", json!({"handle": tab["handle"]})).await;
        visit().await;
        let remaining = self.try_send(Method::DELETE, "/window", json!({})).await.unwrap();
        self.post("/window", json!({"handle": remaining[0]})).await;
    }

    /// Tries again if a refresh replaced the element between finding and using it.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        loop {
            let element = self.post("/element", json!({"using": "css selector", "value": selector})).await;
            let path = format!("/element/{}/{action}", element[ELEMENT].as_str().unwrap());
            match self.try_send(Method::POST, &path, body.clone()).await {
                Ok(_) => return,
                Err(error) => assert_eq!(error["error"], "stale element reference", "{selector}: {}", error["message"]),
            }
        }
    }

    /// What the console has had since the last call: script errors, failed requests and breaches of the policy.
    pub async fn console(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({"type": "browser"})).await;
        let serious = entries.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE");
        serious.map(|entry| entry["message"].to_string()).collect()
    }

    /// Sets the size of the page, and its colour scheme: `light` or `dark`.
    pub async fn emulate(&self, width: u64, height: u64, scheme: &str) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features})).await;
    }

    /// As a PNG.
    pub async fn screenshot(&self) -> Vec<u8> {
        let shot = self.devtools("Page.captureScreenshot", json!({})).await;
        BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }
}
