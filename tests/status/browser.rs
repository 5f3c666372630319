//! Headless Chromium, driven over WebDriver. Tests that run at one time share it, each in its own window.
//!
//! Every command runs in `spawn_blocking`, during which tokio's paused clock stands still. So a test
//! can simulate minutes of traffic at once, and then read the page at a known simulated time.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;

use crate::support::time::{ms, secs};

const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];
/// Long enough for a machine that is busy with other tests.
const DEADLINE: Duration = secs(60);
const RETRY: Duration = ms(100);

/// Its clock is never paused.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A test that fails must not fail the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it kills the driver and the browser.
struct Chromium {
    driver: Child,
    http: reqwest::Client,
    url: String,
    /// The window that commands go to.
    window: Value,
    /// Chromium's log, which all windows share.
    errors: Vec<String>,
    files: TempDir,
}

impl Chromium {
    fn shared() -> Arc<Mutex<Self>> {
        static SHARED: Mutex<Weak<Mutex<Chromium>>> = Mutex::new(Weak::new());
        let mut shared = lock(&SHARED);
        let chromium = shared.upgrade().unwrap_or_else(|| Arc::new(Mutex::new(Self::start())));
        *shared = Arc::downgrade(&chromium);
        chromium
    }

    fn start() -> Self {
        let files: TempDir = TempDir::new().unwrap();
        let log: PathBuf = files.path().join("driver.log");
        let mut command: Command = Command::new(on_path("chromedriver"));
        command.arg("--port=0").env("TMPDIR", files.path()).stdout(File::create(&log).unwrap());
        let mut chromium: Self = Self {
            driver: command.process_group(0).spawn().unwrap(),
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            url: String::new(),
            window: Value::Null,
            errors: Vec::new(),
            files,
        };
        let port: u16 = retry(|| {
            let logged: String = fs::read_to_string(&log).unwrap();
            let port =
                || logged.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok();
            port().ok_or("chromedriver does not listen".into())
        });
        chromium.url = format!("http://127.0.0.1:{port}/session");
        let session: Value = chromium.post("", chromium.capabilities());
        chromium.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        chromium
    }

    fn capabilities(&self) -> Value {
        let mut args: Vec<&str> = Vec::from(FLAGS);
        // Chromium will not start as root with its sandbox on.
        if self.files.path().metadata().unwrap().uid() == 0 {
            args.push("--no-sandbox");
        }
        json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "binary": on_path("chromium"), "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        }}})
    }

    fn post(&self, path: &str, body: Value) -> Value {
        RUNTIME.block_on(async {
            let request = self.http.post(format!("{}{path}", self.url)).json(&body);
            let response: reqwest::Response = request.send().await.unwrap();
            let is_success: bool = response.status().is_success();
            let mut answer: Value = response.json().await.unwrap();
            assert!(is_success, "{path}: {answer}");
            answer["value"].take()
        })
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // The browser is in the driver's process group.
        let kill: String = format!("kill -s KILL -- -{}", self.driver.id());
        let _ = Command::new("sh").args(["-c", &kill]).status();
        let _ = self.driver.wait();
    }
}

/// Dropping it leaves the page, which would otherwise go on asking for figures.
struct Window {
    chromium: Arc<Mutex<Chromium>>,
    handle: Value,
}

impl Window {
    fn post(&self, path: &str, body: Value) -> Value {
        let mut chromium = lock(&self.chromium);
        if chromium.window != self.handle {
            chromium.post("/window", json!({ "handle": self.handle }));
            chromium.window = self.handle.clone();
        }
        chromium.post(path, body)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // A runtime's own thread may not block on another runtime.
        let leave = || self.post("/url", json!({ "url": "about:blank" }));
        let _ = std::thread::scope(|scope| scope.spawn(leave).join());
    }
}

#[derive(Clone)]
pub struct Browser(Arc<Window>);

impl Browser {
    pub async fn open(url: &str) -> Self {
        let open = || {
            let chromium = Chromium::shared();
            let mut made: Value = lock(&chromium).post("/window/new", json!({ "type": "window" }));
            Self(Arc::new(Window { chromium, handle: made["handle"].take() }))
        };
        let browser: Self = spawn_blocking(open).await.unwrap();
        browser.visit(url).await;
        browser
    }

    async fn post(&self, path: &'static str, body: Value) -> Value {
        let browser: Self = self.clone();
        spawn_blocking(move || browser.0.post(path, body)).await.unwrap()
    }

    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn reload(&self) {
        self.post("/refresh", json!({})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", script(expression)).await
    }

    pub async fn click(&self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()")).await;
    }

    /// What a reader sees in the first match, if there is one.
    pub async fn text(&self, selector: &str) -> String {
        self.evaluate(&text_of(selector)).await.as_str().unwrap().into()
    }

    /// Waits until the value of `expression`, as text, holds `part`.
    pub async fn until(&self, expression: &str, part: &str) {
        let browser: Self = self.clone();
        let expression: String = format!("String({expression})");
        let part: String = part.into();
        let holds = move || {
            let value: Value = browser.0.post("/execute/sync", script(&expression));
            if value.as_str().unwrap().contains(&part) {
                return Ok(());
            }
            Err(format!("{expression} is {value}, which lacks {part:?}"))
        };
        spawn_blocking(move || retry(holds)).await.unwrap();
    }

    pub async fn shows(&self, selector: &str, text: &str) {
        self.until(&text_of(selector), text).await;
    }

    /// Waits until the page has asked for figures this many more times.
    pub async fn polls(&self, polls: usize) {
        self.evaluate("performance.clearResourceTimings()").await;
        self.until(&format!("performance.getEntriesByType('resource').length >= {polls}"), "true")
            .await;
    }

    /// This site's uncaught exceptions, failed requests and breaches of the Content-Security-Policy.
    pub async fn errors(&self) -> Vec<String> {
        let host: Value = self.evaluate("location.host").await;
        let browser: Self = self.clone();
        let errors = move || {
            let mut chromium = lock(&browser.0.chromium);
            let new: Value = chromium.post("/se/log", json!({ "type": "browser" }));
            chromium.errors.extend(new.as_array().unwrap().iter().map(Value::to_string));
            let is_own = |error: &&String| error.contains(host.as_str().unwrap());
            chromium.errors.iter().filter(is_own).cloned().collect()
        };
        spawn_blocking(errors).await.unwrap()
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let screen: Value = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600 });
        self.emulate("setDeviceMetricsOverride", screen).await;
    }

    /// Sends a command of the DevTools protocol.
    pub async fn emulate(&self, setting: &str, params: Value) {
        let command: Value = json!({ "cmd": format!("Emulation.{setting}"), "params": params });
        self.post("/goog/cdp/execute", command).await;
    }
}

fn script(expression: &str) -> Value {
    json!({ "script": format!("return {expression}"), "args": [] })
}

fn text_of(selector: &str) -> String {
    format!("document.querySelector({selector:?})?.innerText ?? ''")
}

fn retry<T>(attempt: impl Fn() -> Result<T, String>) -> T {
    let began: Instant = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(problem) => assert!(began.elapsed() < DEADLINE, "{problem}"),
        }
        sleep(RETRY);
    }
}

fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; run scripts/test"))
}
