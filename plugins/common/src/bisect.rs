//! What a bisection found, in sentences.

use runner_sdk::{Bisect, CommitRange, Culprit, Order, RangeReason, Record, Status, figure};

use crate::cells::as_typed;
use crate::names::{count, line, quoted};

/// More skipped commits than this are counted and not listed.
const MOST_SKIPPED: usize = 10;

/// There are none unless the record is that of a bisection.
pub fn findings(record: &Record) -> Vec<String> {
    let Some(Bisect { old, new, min_change, culprits, skipped, ranges, .. }) = &record.bisect else {
        return Vec::new();
    };
    // The last step of a bisection is to measure its culprits afresh.
    let lead = if record.status == Status::Complete { "Culprit" } else { "Suspect, not yet measured afresh" };
    let mut findings = Vec::from_iter(
        culprits.iter().map(|it| culprit(lead, it)).chain(ranges.iter().map(|it| range(it, record.run.order))),
    );
    if findings.is_empty() && record.status == Status::Complete {
        findings.push(format!("No culprit: {old:.7} and {new:.7} differ by less than {}.", as_typed(*min_change)));
    }
    if !skipped.is_empty() {
        let some = Vec::from_iter(skipped.iter().take(MOST_SKIPPED).map(|hash| format!("{hash:.7}"))).join(", ");
        let more = if skipped.len() > MOST_SKIPPED { ", …" } else { "" };
        findings.push(format!("Skipped: {} that did not build or run: {some}{more}.", count(skipped.len(), "commit")));
    }
    findings.iter().map(|finding| line(finding)).collect()
}

fn culprit(lead: &str, Culprit { commit, subject, case, metric, change, low, high, .. }: &Culprit) -> String {
    format!(
        "{lead}: {commit:.7} \"{subject}\" moved {metric} of {}{}.",
        quoted(case),
        figures(" by ", [change, low, high])
    )
}

fn range(range: &CommitRange, order: Order) -> String {
    let CommitRange { old, new, commits, reason, case, metric, change, low, high, .. } = range;
    let why = match reason {
        RangeReason::Creep => "No one commit has enough of that change.",
        RangeReason::Skipped => "The commits in between do not build or run.",
        RangeReason::Noise if order == Order::Lockstep => "It is too noisy to tell more; allow a longer --max-time.",
        RangeReason::Noise => "It is too noisy to tell more; allow a longer --max-time, or try --order lockstep.",
        _ => "The search did not finish.",
    };
    let (commits, figures) = (count(*commits, "commit"), figures(" reads ", [change, low, high]));
    format!("Range: {old:.7}..{new:.7}, {commits}: {metric} of {}{figures}. {why}", quoted(case))
}

fn figures(lead: &str, figures: [&Option<f64>; 3]) -> String {
    match figures.map(|it| it.map(|fraction| figure::change(fraction, 1))) {
        [Some(change), Some(low), Some(high)] if low != high => format!("{lead}{change} ({low} to {high})"),
        [Some(change), ..] => format!("{lead}{change}"),
        _ => String::new(),
    }
}
