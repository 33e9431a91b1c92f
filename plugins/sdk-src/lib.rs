//! Write a report plugin for `runner` as one function. For a parser of results, see [`parser!`].
//!
//! Build a `cdylib` crate for `wasm32-unknown-unknown` or `wasm32-wasip1`, and pass the file to `--plugin`.
//! The function is ordinary Rust, so it can be tested natively.
//!
//! ```
//! use runner_sdk::serde_json::json;
//! use runner_sdk::{Request, Response, Result};
//!
//! runner_sdk::plugin!(report);
//!
//! fn report(request: Request) -> Result<Response> {
//!     let data = json!({"samples": request.record.samples.len()});
//!     Ok(Response::new(data).template("{{ samples }} samples\n"))
//! }
//!
//! assert_eq!(report(Request::default()).unwrap().data["samples"], 0);
//! ```
//!
//! Later versions add fields, so every struct is `#[non_exhaustive]`. To make one in a test, read it from JSON, or
//! start from `default()` and set its fields.

#[path = "../../runner/format/mod.rs"]
mod format;
mod parser;
mod stdio;

pub use format::*;
pub use parser::run_parser;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use serde_json;
use serde_json::Value;

/// Any error ends the plugin, and the runner shows its message.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Makes a function the plugin's entry point. See [`run`] for what it takes and returns.
///
/// Flags may follow, as in `plugin!(report, without_samples, dry_run)`:
///
/// - `without_samples`: the record's `samples` arrive empty, which is much quicker for a plugin that needs only
///   the analysis.
/// - `without_sample_histograms`: the samples arrive without their `histograms`, which can be most of a request.
///   The analysis still has them pooled.
/// - `without_steps`: the analysis's `steps` arrive empty. They are as many as its comparisons.
/// - `without_unordered_steps`: they arrive empty unless the analysis is `ordered`.
/// - `dry_run`: given options, the plugin is also called on an empty record before any workload runs, so that it
///   can refuse them early.
#[macro_export]
macro_rules! plugin {
    (@flag without_samples) => {
        #[doc(hidden)]
        #[unsafe(no_mangle)]
        pub extern "C" fn runner_without_samples() {}
    };
    (@flag without_sample_histograms) => {
        #[doc(hidden)]
        #[unsafe(no_mangle)]
        pub extern "C" fn runner_without_sample_histograms() {}
    };
    (@flag without_steps) => {
        #[doc(hidden)]
        #[unsafe(no_mangle)]
        pub extern "C" fn runner_without_steps() {}
    };
    (@flag without_unordered_steps) => {
        #[doc(hidden)]
        #[unsafe(no_mangle)]
        pub extern "C" fn runner_without_unordered_steps() {}
    };
    (@flag dry_run) => {
        #[doc(hidden)]
        #[unsafe(no_mangle)]
        pub extern "C" fn runner_dry_run() {}
    };
    ($report:path $(, $flag:ident)*) => {
        #[doc(hidden)]
        #[cfg_attr(target_arch = "wasm32", unsafe(export_name = "_start"))]
        pub extern "C" fn runner_start() {
            $crate::run($report)
        }

        $($crate::plugin!(@flag $flag);)*
    };
}

/// Reads the request on standard input, writes the response on standard output, and exits on an error.
///
/// `report` takes a [`Request`], or a type of your own with only the fields that you need. Call this from `main`
/// to debug a plugin as a native program.
pub fn run<R: DeserializeOwned, Data: Serialize>(report: impl FnOnce(R) -> Result<Response<Data>>) {
    serve(report);
}

fn serve<R: DeserializeOwned, A: Serialize>(function: impl FnOnce(R) -> Result<A>) {
    // wasm32-unknown-unknown has no standard error of its own for the message.
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| stdio::fail(&format!("{panic}\n"), 101)));

    // The request's text is freed before the function runs, which can then use its memory.
    let request = stdio::read().and_then(|text| read_request(&text));
    let outcome = request.and_then(function).and_then(|answer| stdio::write(&serde_json::to_vec(&answer)?));
    if let Err(error) = outcome {
        stdio::fail(&format!("{error}\n"), 1);
    }
}

/// Answers the JSON of a request with the JSON of a response, as [`run`] does. `--plugin json` prints a request.
pub fn respond<R: DeserializeOwned, Data: Serialize>(
    request: &str,
    report: impl FnOnce(R) -> Result<Response<Data>>,
) -> Result<Vec<u8>> {
    answer(request, report)
}

fn answer<R: DeserializeOwned, A: Serialize>(request: &str, function: impl FnOnce(R) -> Result<A>) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&function(read_request(request)?)?)?)
}

fn read_request<R: DeserializeOwned>(request: &str) -> Result<R> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let request = serde_json::from_str(request).map_err(|error| match serde_json::from_str(request) {
        Ok(Versioned { version }) if version > VERSION => {
            format!("the runner speaks version {version}, and this plugin version {VERSION}: upgrade the plugin")
        }
        _ => format!("cannot read the request: {error}"),
    })?;
    Ok(request)
}

impl Request {
    /// An option as any type that deserializes, if it was given. An error names the option.
    ///
    /// The runner guesses a value's type from its spelling, so `2.50` also serves as a number and `9` as text.
    pub fn option<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        option(&self.options, name)
    }
}

fn option<T: DeserializeOwned>(options: &Map<Value>, name: &str) -> Result<Option<T>> {
    let Some(value) = options.get(name) else { return Ok(None) };
    let respelled = || match value {
        Value::String(text) => serde_json::from_str(text).ok().filter(Value::is_number),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    };
    let typed = T::deserialize(value).or_else(|error| respelled().and_then(|it| T::deserialize(&it).ok()).ok_or(error));
    typed.map(Some).map_err(|error| format!("the option `{name}` is wrong: {error}").into())
}

impl<Data> Response<Data> {
    /// A response whose data is printed as JSON, unless a template is given.
    pub fn new(data: Data) -> Self {
        Self { version: VERSION, data, template: None, files: Map::new() }
    }

    /// Sets the template, whose variables are the keys of the data.
    pub fn template(self, template: impl Into<String>) -> Self {
        Self { template: Some(template.into()), ..self }
    }

    /// Adds a file to write beside the report.
    pub fn file(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.insert(name.into(), text.into());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(request: Request) -> Result<Response<String>> {
        Ok(Response::new(request.record.scenario.name).template("t").file("a.txt", "b"))
    }

    #[test]
    fn answers_a_request() {
        let record = r#"{"version": 1, "status": "complete", "scenario": {"name": "x"}, "samples": []}"#;
        let response = respond(&format!(r#"{{"version": 1, "record": {record}, "analysis": {{}}}}"#), report).unwrap();
        assert_eq!(response, br#"{"version":1,"data":"x","template":"t","files":{"a.txt":"b"}}"#);
    }

    #[test]
    fn options_are_typed() {
        let mut request = Request::default();
        request.options.insert("top".into(), 3.into());
        assert_eq!(request.option::<f64>("top").unwrap(), Some(3.0));
        assert_eq!(request.option::<String>("top").unwrap().unwrap(), "3");
        request.options.insert("limit".into(), "2.50".into());
        assert_eq!(request.option::<f64>("limit").unwrap(), Some(2.5));
        assert_eq!(request.option::<f64>("other").unwrap(), None);
        let error = request.option::<bool>("top").unwrap_err().to_string();
        assert_eq!(error, "the option `top` is wrong: invalid type: integer `3`, expected a boolean");
    }

    #[test]
    fn what_a_later_runner_adds_is_no_error() {
        let record = r#"{"version": 1, "status": "complete", "run": {"order": "new"}, "samples": [], "new": [1]}"#;
        let request = format!(r#"{{"version": 1, "record": {record}, "analysis": {{"new": {{}}}}, "new": 1}}"#);
        assert_eq!(serde_json::from_str::<Request>(&request).unwrap().record.run.order, Order::Unknown);
    }

    #[test]
    fn a_newer_request_says_which_side_to_upgrade() {
        let error = respond(r#"{"version": 2, "record": 7}"#, report).unwrap_err();
        assert!(error.to_string().ends_with("upgrade the plugin"), "{error}");
    }
}
