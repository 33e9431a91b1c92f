//! `runner doctor`.

use std::fmt::Write as _;

use anstyle::AnsiColor;
use anyhow::Result;

use super::{Exit, console};
use crate::doctor::{self, Status};
use crate::format::figure;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON object with `host`, the facts that every record keeps, and `findings`, each with `topic`, `status`
    /// (`ok`, `warning`, `missing` or `unknown`), `detail` and `remedy`
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    let host = doctor::host();
    let findings = doctor::findings(&host);
    if args.json {
        console::print(&format!("{:#}\n", serde_json::json!({"host": host, "findings": findings})))?;
        return Ok(Exit::Done);
    }
    let summary = [
        host.kernel.map(|release| format!("Linux {release}")),
        host.cpu_count.zip(host.cpu).map(|(count, model)| format!("{count} × {model}")),
        host.memory.map(|bytes| figure::quantity(bytes as f64, "B")),
    ];
    let mut text = summary.into_iter().flatten().collect::<Vec<_>>().join(", ") + "\n\n";
    for finding in findings {
        let (word, color) = match finding.status {
            Status::Ok => ("ok", AnsiColor::Green),
            Status::Warning => ("warning", AnsiColor::Yellow),
            Status::Missing => ("missing", AnsiColor::Red),
            Status::Unknown => ("unknown", AnsiColor::BrightBlack),
        };
        let style = color.on_default();
        writeln!(text, "{style}{word:<8}{style:#} {:<18} {}", finding.topic, finding.detail)?;
        if let Some(remedy) = finding.remedy {
            writeln!(text, "{:<8} → {remedy}", "")?;
        }
    }
    console::print_styled(&text)?;
    Ok(Exit::Done)
}
