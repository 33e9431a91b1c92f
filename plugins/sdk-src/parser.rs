//! What a parser plugin needs beside its types.

use serde::de::DeserializeOwned;

use crate::{Better, Metric, ParserRequest, ParserResponse, ParserResult, Result};

/// Makes a function the entry point of a parser, for `parse: {plugin: my.wasm}` and `runner compare --parser my.wasm`.
///
/// ```
/// use runner_sdk::{Better, ParserRequest, ParserResponse, Result};
///
/// runner_sdk::parser!(parse);
///
/// fn parse(request: ParserRequest) -> Result<ParserResponse> {
///     let mut response = ParserResponse::default();
///     response.metric("sec/op", "ms", Some(Better::Lower));
///     for (name, time) in request.files.iter().flat_map(|file| file.text.lines()).filter_map(|it| it.split_once(' ')) {
///         response.result(name).metrics.insert("sec/op".into(), time.parse()?);
///     }
///     Ok(response)
/// }
/// ```
#[macro_export]
macro_rules! parser {
    ($parse:path) => {
        #[doc(hidden)]
        #[cfg_attr(target_arch = "wasm32", unsafe(export_name = "_start"))]
        pub extern "C" fn runner_start() {
            $crate::run_parser($parse)
        }
    };
}

/// What [`run`](crate::run) is for a report: call it from `main` to debug a parser as a native program.
pub fn run_parser(parse: impl FnOnce(ParserRequest) -> Result<ParserResponse>) {
    crate::serve(parse);
}

impl ParserRequest {
    /// An option, as [`Request::option`](crate::Request::option) gives it.
    pub fn option<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        crate::option(&self.options, name)
    }
}

impl ParserResponse {
    /// Says what unit a metric's values are given in, and which way is better.
    pub fn metric(&mut self, name: &str, unit: &str, better: Option<Better>) -> &mut Self {
        self.metrics.insert(name.to_owned(), Metric { unit: unit.to_owned(), better, exact: false });
        self
    }

    /// Adds a result of process 0, to be filled in. With an empty name it belongs to the workload's own case.
    pub fn result(&mut self, name: &str) -> &mut ParserResult {
        let (name, at) = ((!name.is_empty()).then(|| name.to_owned()), self.results.len());
        self.results.push(ParserResult { name, ..ParserResult::default() });
        &mut self.results[at]
    }
}
