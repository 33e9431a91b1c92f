//! Opens pages in Chromium, each in a frame of its own, and asks them questions.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, Outcome};

pub const PHONE: u32 = 360;
pub const DESKTOP: u32 = 1280;

/// What a question can use, beside the page's own `document` and `window`.
const HELPERS: &str = r#"
    const all = (selector, within = document) => [...within.querySelectorAll(selector)];
    const texts = (selector, within) => all(selector, within).map((it) => it.textContent.trim());
    const unfold = () => all("details").forEach((it) => (it.open = true));
    const send = (to, type, key) => to.dispatchEvent(new window.KeyboardEvent(type, { key, bubbles: true }));
    const type = (input, text) => { input.value = text; send(input, "input"); };
"#;

pub struct Visit<'a> {
    pub page: &'a str,
    pub width: u32,
    pub scripts: bool,
}

impl<'a> Visit<'a> {
    pub fn new(page: &'a str, width: u32) -> Self {
        Self { page, width, scripts: true }
    }

    /// What `question`, the body of a JavaScript function, returns.
    #[track_caller]
    pub fn ask(self, question: &str) -> Value {
        ask_each(&[self], question).remove(0)
    }
}

/// Fails if a page writes to the console, as it does on an error, or tries to fetch anything.
#[track_caller]
pub fn ask_each(visits: &[Visit], question: &str) -> Vec<Value> {
    let visits = Value::from_iter(visits.iter().map(|visit| json!([visit.page, visit.width, visit.scripts])));
    let visits = visits.to_string().replace('<', r"\u003c");
    // Frames inherit the policy, so a request is refused and logged even if a page has lost its own.
    let harness = format!(
        r#"<!doctype html><meta charset="utf-8">
        <meta http-equiv="Content-Security-Policy" content="default-src 'unsafe-inline' data:"><body><script>
        const frames = {visits}.map(([srcdoc, width, scripts]) => {{
            const frame = Object.assign(document.createElement("iframe"), {{ srcdoc, width, height: 800 }});
            if (!scripts) frame.sandbox = "allow-same-origin";
            return document.body.appendChild(frame);
        }});
        const ask = (window, document) => {{ {HELPERS} {question} }};
        onload = () => {{
            const answers = JSON.stringify(frames.map((it) => ask(it.contentWindow, it.contentDocument)));
            const escape = (it) => "\\u" + it.charCodeAt(0).toString(16).padStart(4, "0");
            document.body.textContent = answers.replace(/[<>&\xa0]/g, escape);
        }};
        </script>"#
    );
    let folder = Folder::new();
    folder.write("harness.html", harness);
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--enable-logging=stderr"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path("profile").display()));
    let Outcome { stdout, stderr, .. } =
        Outcome::of(chromium.arg("--dump-dom").arg(folder.path("harness.html"))).exits(0);
    let logged = stderr.lines().filter(|line| line.contains(":CONSOLE") && !line.contains("Blocked script execution"));
    assert_eq!(Vec::from_iter(logged), [""; 0]);
    let answers = stdout.split_once("<body>").and_then(|(_, body)| body.split_once("</body>")).unwrap().0;
    serde_json::from_str(answers).unwrap()
}
