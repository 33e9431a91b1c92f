//! pyperf's JSON. Each run is a process, whose figure is the mean of its values.

use runner_sdk::Better::Lower;
use runner_sdk::Result;
use runner_sdk::serde_json::Value;

use crate::json::items;
use crate::suite::{PEAK_BYTES, Suite, TIME, mean};

pub const FORMAT: &str = "pyperf";

pub fn read(document: &Value, suite: &mut Suite) -> Result<()> {
    for benchmark in items(&document["benchmarks"]) {
        // A file states each fact once, at the highest level at which it holds.
        let inherited = |run: &Value, key: &str| {
            let mut levels = [run, benchmark, document].into_iter().map(|level| &level["metadata"][key]);
            levels.find(|value| !value.is_null()).cloned().unwrap_or_default()
        };
        let first = &benchmark["runs"][0];
        suite.configure("cpu", &inherited(first, "cpu_model_name"));
        suite.configure("python", &inherited(first, "python_version"));
        let name = inherited(first, "name");
        let name = name.as_str().ok_or("a benchmark has no `name`")?;
        let meaning = match inherited(first, "unit").as_str() {
            None | Some("second") => TIME,
            Some("byte") => PEAK_BYTES,
            Some("integer") => ("value", "count", None),
            Some(other) => return Err(format!("`{name}` has the unknown `unit` `{other}`").into()),
        };
        // A run with no values has calibrated the others.
        let runs = Vec::from_iter(items(&benchmark["runs"]).iter().filter(|run| !items(&run["values"]).is_empty()));
        if runs.is_empty() {
            suite.fail(name, "none of its runs has values");
        }
        for run in runs {
            let values: Option<Vec<_>> = items(&run["values"]).iter().map(|it| Some((it.as_f64()?, 1.0))).collect();
            suite.next_process();
            suite.begin(name);
            suite.add(meaning, values.as_deref().map(mean));
            if let Some(peak) = inherited(run, "command_max_rss").as_f64().or(inherited(run, "mem_max_rss").as_f64()) {
                suite.add(("max-rss", "B", Some(Lower)), Some(peak));
            }
        }
    }
    Ok(())
}
