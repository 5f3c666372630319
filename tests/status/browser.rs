//! Headless Chromium, driven over WebDriver.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::until;

const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// Dropping it kills the driver and the browser.
pub struct Browser {
    driver: Child,
    http: reqwest::Client,
    url: String,
    files: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let files = TempDir::new().unwrap();
        let log = files.path().join("driver.log");
        let mut command = Command::new(on_path("chromedriver"));
        command.arg("--port=0").env("TMPDIR", files.path()).stdout(File::create(&log).unwrap());
        let driver = command.process_group(0).spawn().unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut browser = Self { driver, http, url: String::new(), files };

        let port = || {
            let logged = fs::read_to_string(&log).unwrap();
            logged.split_once("successfully on port ")?.1.split_once('.')?.0.parse::<u16>().ok()
        };
        until("chromedriver listens", async || port().is_some()).await;
        browser.url = format!("http://127.0.0.1:{}/session", port().unwrap());
        let session = browser.post("", browser.capabilities()).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.visit(url).await;
        browser
    }

    fn capabilities(&self) -> Value {
        let mut args = Vec::from(FLAGS);
        // Chromium will not start as root with its sandbox on.
        if self.files.path().metadata().unwrap().uid() == 0 {
            args.push("--no-sandbox");
        }
        json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "binary": on_path("chromium"), "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        }}})
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let response = self.http.post(format!("{}{path}", self.url)).json(&body).send().await;
        let response = response.unwrap();
        let (status, mut answer) = (response.status(), response.json::<Value>().await.unwrap());
        assert!(status.is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
    }

    /// What a reader sees in the first match, if there is one.
    pub async fn text(&self, selector: &str) -> String {
        let text = format!("document.querySelector({selector:?})?.innerText ?? ''");
        self.evaluate(&text).await.as_str().unwrap().into()
    }

    pub async fn shows(&self, selector: &str, text: &str) {
        let what = format!("`{selector}` shows {text:?}");
        until(&what, async || self.text(selector).await.contains(text)).await;
    }

    /// Uncaught exceptions, failed requests and breaches of the Content-Security-Policy.
    pub async fn errors(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" })).await
    }

    /// Sends a command of the DevTools protocol.
    pub async fn emulate(&self, setting: &str, params: Value) {
        let command = json!({ "cmd": format!("Emulation.{setting}"), "params": params });
        self.post("/goog/cdp/execute", command).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The browser is in the driver's process group.
        let kill = format!("kill -s KILL -- -{}", self.driver.id());
        let _ = Command::new("sh").args(["-c", &kill]).status();
        let _ = self.driver.wait();
    }
}

fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; run scripts/test"))
}
