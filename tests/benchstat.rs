//! `runner compare` against the outputs that benchstat's own tests expect.
//!
//! Those files are not part of this repository. Put `cmd/benchstat/testdata` of golang/perf at
//! `../shared/data/benchstat` to run these tests.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Folder, repo, say_skipped};

fn data() -> Option<PathBuf> {
    let folder = repo("../shared/data/benchstat");
    if !folder.is_dir() {
        say_skipped(&format!("benchstat's test data is not in {}", folder.display()));
    }
    folder.is_dir().then_some(folder)
}

/// The analysis of some files, each labelled with its name, and benchstat's output for them.
fn outputs(files: &[&str], flags: &[&str], expected: &str) -> Option<(Value, String)> {
    let data = data()?;
    let inputs: Vec<String> = files.iter().map(|file| format!("{file}={}", data.join(file).display())).collect();
    let args = ["compare", "--plugin", "json"].into_iter().chain(flags.iter().copied());
    let args: Vec<&str> = args.chain(inputs.iter().map(String::as_str)).collect();
    let mut request = Folder::new().runner(&args).exits(0).json();
    Some((request["analysis"].take(), std::fs::read_to_string(data.join(expected)).unwrap()))
}

#[test]
fn two_files_with_many_cases() {
    let Some((analysis, expected)) = outputs(&["crc-old.txt", "crc-new.txt"], &[], "crcOldNew.stdout") else { return };
    // 36 benchmarks and a geomean, in two units and two files. benchstat leaves the two files uncompared.
    assert_eq!(check_tables(&analysis, &expected), 37 * 4);
    assert_eq!(analysis["comparisons"].as_array().unwrap().len(), 36 * 2);
}

#[test]
fn one_file_split_by_its_notes() {
    // The number of cells with a figure in each expected output.
    for (name, cells) in [("issue19565", 6), ("issue19634", 2), ("smallSample", 2), ("units", 6), ("zero", 28)] {
        let file = format!("{name}.txt");
        let Some((analysis, expected)) = outputs(&[&file], &["--by", "note"], &format!("{name}.stdout")) else {
            return;
        };
        assert_eq!(check_tables(&analysis, &expected), cells, "{name}");
    }
}

#[test]
fn two_files_to_full_precision() {
    let Some((analysis, expected)) = outputs(&["old.txt", "new.txt"], &[], "csvOldNew.stdout") else { return };
    let rows: Vec<Vec<&str>> = expected.lines().skip(5).map(|line| line.split(',').collect()).collect();
    assert_eq!(rows.len(), 3);
    for row in rows {
        let [case, old, old_spread, new, new_spread, change, test] = row[..] else { panic!("{row:?}") };
        for (variant, median, spread) in [("old.txt", old, old_spread), ("new.txt", new, new_spread)] {
            let cell = Cell { analysis: &analysis, case, metric: "sec/op", variant };
            assert!((cell.center() / median.parse::<f64>().unwrap() - 1.0).abs() < 1e-12, "{row:?}");
            assert_eq!(cell.spread(), spread);
        }
        let cell = Cell { analysis: &analysis, case, metric: "sec/op", variant: "new.txt" };
        assert_eq!(cell.change(), if test.is_empty() { change.to_owned() } else { format!("{change} ({test})") });
    }
}

/// Checks every cell of benchstat's text tables, and returns how many there were.
fn check_tables(analysis: &Value, expected: &str) -> usize {
    let mut checked = 0;
    for table in expected.split("\n\n") {
        let mut lines = table.lines().skip_while(|line| !line.contains('│'));
        let (variants, units) = (lines.next().unwrap(), lines.next().unwrap());
        let metric = units.split('│').nth(1).unwrap().trim();
        let bars: Vec<usize> = variants.chars().enumerate().filter(|(_, c)| *c == '│').map(|(at, _)| at).collect();
        let between = |line: &str, from: usize, to: usize| {
            let text: String = line.chars().take(to).skip(from).filter(|c| !"│¹²".contains(*c)).collect();
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        for line in lines.filter(|line| !line.starts_with(['¹', '²'])) {
            let case = between(line, 0, bars[0]);
            for (index, edges) in bars.windows(2).enumerate() {
                let (variant, text) = (between(variants, edges[0], edges[1]), between(line, edges[0], edges[1]));
                if !text.is_empty() {
                    Cell { analysis, case: &case, metric, variant: &variant }.check(&text, index > 0);
                    checked += 1;
                }
            }
        }
    }
    checked
}

struct Cell<'a> {
    analysis: &'a Value,
    case: &'a str,
    metric: &'a str,
    variant: &'a str,
}

impl Cell<'_> {
    fn check(&self, text: &str, compared: bool) {
        let mut words = Vec::new();
        // A geomean with no value starts with its change.
        if let Some(center) = text.split(' ').next().filter(|word| word.starts_with(|c: char| c.is_ascii_digit())) {
            let digits = center.trim_end_matches(char::is_alphabetic);
            let scales = [("", 1.0), ("n", 1e-9), ("µ", 1e-6), ("Mi", 1024_f64.powi(2)), ("Gi", 1024_f64.powi(3))];
            let (_, scale) = scales.into_iter().find(|(prefix, _)| *prefix == &center[digits.len()..]).unwrap();
            let last_place = 0.1_f64.powi(digits.split_once('.').unwrap().1.len() as i32);
            let error = (self.center() / scale - digits.parse::<f64>().unwrap()).abs();
            assert!(error <= last_place * 0.500_001, "{}: {} is not {center}", self.case, self.center());
            words.push(center.to_owned());
        } else {
            assert_eq!(self.find("geomeans")["value"], Value::Null);
        }
        if self.case != "geomean" {
            words.push(format!("± {}", self.spread()));
        }
        words.extend(compared.then(|| self.change()).filter(|change| !change.is_empty()));
        assert_eq!(words.join(" "), text, "{} {} {}", self.case, self.metric, self.variant);
    }

    fn find(&self, list: &str) -> &Value {
        let is_it = |item: &&Value| {
            item["metric"] == self.metric
                && item["variant"] == self.variant
                && (list == "geomeans" || item["case"] == self.case)
        };
        self.analysis[list].as_array().unwrap().iter().find(is_it).unwrap_or(&Value::Null)
    }

    fn center(&self) -> f64 {
        let center =
            if self.case == "geomean" { &self.find("geomeans")["value"] } else { &self.find("summaries")["median"] };
        center.as_f64().unwrap()
    }

    /// The larger side of the interval, as a whole percentage.
    fn spread(&self) -> String {
        let summary = self.find("summaries");
        match (summary["low"].as_f64(), summary["high"].as_f64()) {
            _ if self.case == "geomean" => String::new(),
            (Some(low), Some(high)) if low == high => "0%".to_owned(),
            (Some(low), Some(high)) => {
                format!("{:.0}%", 100.0 * (high / self.center() - 1.0).max(1.0 - low / self.center()))
            }
            _ => "∞".to_owned(),
        }
    }

    fn change(&self) -> String {
        let percent =
            |change: &Value| change.as_f64().map_or("?".to_owned(), |change| format!("{:+.2}%", 100.0 * change));
        if self.case == "geomean" {
            return percent(&self.find("geomeans")["change"]);
        }
        let comparison = self.find("comparisons");
        let (change, n) = (&comparison["change"], &comparison["n"]);
        match comparison["p"].as_f64() {
            _ if comparison.is_null() => String::new(),
            Some(p) if comparison["significant"] == true => format!("{} (p={p:.3} n={n})", percent(change)),
            Some(p) => format!("~ (p={p:.3} n={n})"),
            None if *change == 0.0 => format!("0.00% (n={n})"),
            None => format!("{} (n={n})", percent(change)),
        }
    }
}
