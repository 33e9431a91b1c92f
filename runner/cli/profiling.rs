//! What `runner profile` and `runner bench --profile` put in the scenarios that they write.

use serde_json::{Value, json};

/// The name of the diagnostic.
pub const CPU: &str = "cpu";

/// Adds a CPU profile to a scenario, and an HTML report to those that it has.
pub fn add_profile(scenario: &mut Value) {
    scenario["diagnostics"][CPU] = json!({"type": "cpu", "required": true});
    let mut reports = scenario["reports"].as_array().cloned().unwrap_or_else(|| vec![json!({"plugin": "table"})]);
    reports.push(json!({"plugin": "html", "output": "report.html"}));
    scenario["reports"] = reports.into();
}
