//! criterion's text, its folder, and the messages of cargo-criterion. All the samples of a benchmark come from one
//! process, and its figure is the one that criterion prints: the slope, or with flat sampling the mean.

use runner_sdk::Better::Lower;
use runner_sdk::serde_json::{self, Value};
use runner_sdk::{Map, ParserFile, Result};

use crate::json::{entries, items, text};
use crate::suite::{BYTE_RATE, ITEM_RATE, Meaning, Suite, TIME, per_second};

pub const FORMAT: &str = "criterion";

/// The folder of each benchmark's latest results. Those beside it are saved baselines.
const LATEST: &str = "new";

/// Tells whether the files are criterion's folder, or a part of it.
pub fn read_folder(files: &[ParserFile], baseline: Option<&str>, suite: &mut Suite) -> Result<bool> {
    let by_name: Map<&ParserFile> = files.iter().map(|file| (file.name.clone(), file)).collect();
    let json = |name: String| -> Result<Value> {
        let file = by_name.get(&name).ok_or_else(|| format!("it lacks {name}\nrun the benchmarks again"))?;
        serde_json::from_str(&file.text)
            .map_err(|_| format!("{name} is cut off or damaged\nrun the benchmarks again").into())
    };
    let folder_of = |file: &ParserFile| {
        let folder = file.name.strip_suffix("benchmark.json").filter(|it| it.is_empty() || it.ends_with('/'))?;
        let has_estimates = by_name.contains_key(&format!("{folder}estimates.json"));
        (has_estimates || file.text.contains("\"full_id\"")).then(|| folder.to_owned())
    };
    let folders = Vec::from_iter(files.iter().filter_map(folder_of));
    // With no name, it is itself the folder that was named.
    let wanted = |folder: &&String| folder.rsplit('/').nth(1).is_none_or(|own| own == baseline.unwrap_or(LATEST));
    for folder in folders.iter().filter(wanted) {
        let (about, estimates) = (json(format!("{folder}benchmark.json"))?, json(format!("{folder}estimates.json"))?);
        // Before 0.3 the keys had capitals.
        let mut typical = ["slope", "Slope", "mean", "Mean"].into_iter().map(|key| &estimates[key]["point_estimate"]);
        let time = typical.find_map(Value::as_f64).map(|time| time / 1e9);
        suite.next_process();
        suite.begin(text(&about, "full_id")?);
        suite.add(TIME, time);
        for (kind, amount) in entries(&about["throughput"]) {
            // `ElementsAndBytes` holds both amounts.
            let amounts = entries(amount).chain([(kind, amount)]);
            amounts.for_each(|(kind, amount)| add_throughput(kind, amount, time, suite));
        }
        suite.response.format = Some(FORMAT.to_owned());
    }
    if suite.response.format.is_some() || folders.is_empty() && baseline.is_none() {
        return Ok(suite.response.format.is_some());
    }
    let saved: Map<()> = folders.iter().filter_map(|it| Some((format!("`{}`", it.rsplit('/').nth(1)?), ()))).collect();
    let advice = match Vec::from_iter(saved.into_keys()).join(", ") {
        names if names.is_empty() => "only criterion's folder has saved baselines".to_owned(),
        names => format!("choose from {names}"),
    };
    Err(format!("it has no baseline `{}`\n{advice}", baseline.unwrap_or(LATEST)).into())
}

/// One line of `cargo criterion --message-format=json`.
pub fn read_message(message: &Value, suite: &mut Suite) -> Result<()> {
    let typical = &message["typical"];
    suite.begin(text(message, "id")?);
    let time = add_cost(typical["estimate"].as_f64(), text(typical, "unit")?, suite);
    for throughput in items(&message["throughput"]) {
        add_throughput(text(throughput, "unit")?, &throughput["per_iteration"], time, suite);
    }
    Ok(())
}

/// Tells whether the text is criterion's. It takes a name for the same benchmark wherever it recurs, as criterion does.
pub fn read_lines(lines: &[&str], suite: &mut Suite) -> Result<bool> {
    let (mut is_known, mut previous, mut running) = (false, "", None);
    let unfinished = "it began, and gave no result";
    for line in lines {
        if let Some((name, value, unit)) = estimate(line, "time:")? {
            suite.next_process();
            // A long name has a line of its own.
            suite.begin(if name.is_empty() { previous } else { name });
            add_cost(Some(value), unit, suite);
            (is_known, running) = (true, None);
        } else if let Some((_, value, unit)) = estimate(line, "thrpt:")?.filter(|_| is_known) {
            rate(unit).into_iter().for_each(|(meaning, scale)| suite.add(meaning, Some(value * scale)));
        } else if let Some((name, _)) = line.strip_prefix("Benchmarking ").and_then(|it| it.split_once(": Warming up"))
        {
            running.replace(name).into_iter().for_each(|name| suite.fail(name, unfinished));
        }
        previous = line;
    }
    running.into_iter().for_each(|name| suite.fail(name, unfinished));
    Ok(is_known || running.is_some())
}

/// What precedes the label in `name  time:  [1.1 ms 1.2 ms 1.3 ms]`, and the middle figure with its unit.
fn estimate<'l>(line: &'l str, label: &str) -> Result<Option<(&'l str, f64, &'l str)>> {
    let Some((name, rest)) = line.rsplit_once(label).filter(|(name, _)| name.is_empty() || name.ends_with([' ', '\t']))
    else {
        return Ok(None);
    };
    // A change from the last run has the same labels, with percentages.
    let Some(figures) = rest.trim_start().strip_prefix('[').filter(|it| !it.contains('%')) else { return Ok(None) };
    let Some((figures, _)) = figures.split_once(']') else {
        return Err(format!("it is cut off at `{line}`\ncheck that the benchmarks ran to their end").into());
    };
    Ok(match Vec::from_iter(figures.split_whitespace())[..] {
        [_, _, value, unit, _, _] => value.parse().ok().map(|value| (name.trim_end(), value, unit)),
        _ => None,
    })
}

/// Adds a time and returns its seconds, or adds what another `Measurement` gives, such as cycles.
fn add_cost(value: Option<f64>, unit: &str, suite: &mut Suite) -> Option<f64> {
    let Some(scale) = per_second(unit) else {
        suite.add((&format!("{unit}/op"), unit, Some(Lower)), value);
        return None;
    };
    let time = value.map(|value| value / scale);
    suite.add(TIME, time);
    time
}

/// `amount` is what one iteration handles.
fn add_throughput(kind: &str, amount: &Value, time: Option<f64>, suite: &mut Suite) {
    let (meaning, scale) = match kind.to_ascii_lowercase().as_str() {
        "bytes" | "bytesdecimal" => (BYTE_RATE, 1.0),
        "bits" => (BYTE_RATE, 0.125),
        "elements" => (ITEM_RATE, 1.0),
        _ => return,
    };
    if let Some((amount, time)) = amount.as_f64().zip(time) {
        suite.add(meaning, Some(amount * scale / time));
    }
}

/// The metric of a unit such as `MiB/s` or `Kelem/s`, and the factor for its values.
fn rate(unit: &str) -> Option<(Meaning<'static>, f64)> {
    let kinds = [("elem/s", ITEM_RATE, 1.0), ("B/s", BYTE_RATE, 1.0), ("b/s", BYTE_RATE, 0.125)];
    let (prefix, meaning, scale) =
        kinds.iter().find_map(|(end, it, scale)| Some((unit.strip_suffix(end)?, *it, scale)))?;
    let (letter, base) = prefix.strip_suffix('i').map_or((prefix, 1000.0_f64), |letter| (letter, 1024.0));
    let power = ["", "K", "M", "G", "T"].iter().position(|it| *it == letter)?;
    Some((meaning, scale * base.powi(power as i32)))
}
