//! Where a run was measured, and whether its hosts agree, in sentences.

use runner_sdk::{Agreement, HostChange, Record, Split};

use crate::names::{count, line, quoted};
use crate::verdict::percent;
use crate::view::View;

/// More hosts than this are counted and not listed.
const MOST_HOSTS: usize = 4;

/// There is none for a whole run on one host.
pub fn fact(record: &Record) -> Option<String> {
    let split = |split| if split == Split::Rounds { "rounds" } else { "cases" };
    let hosts = match record.hosts.len() {
        0 => None,
        1..=MOST_HOSTS => Some(format!("measured on {}", Vec::from_iter(record.hosts.keys().cloned()).join(", "))),
        many => Some(format!("measured on {many} hosts")),
    };
    let own =
        record.shard.as_ref().map(|it| format!("shard {} of {}, split by {}", it.index, it.count, split(it.split)));
    let merged =
        record.shards.as_ref().map(|it| format!("{}, split by {}", count(it.count as usize, "shard"), split(it.split)));
    let parts = Vec::from_iter([own, merged, hosts].into_iter().flatten());
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// There is none unless hosts have shared the rounds of a case.
pub fn finding(view: &View) -> Option<String> {
    let all = &view.request.analysis.agreements;
    let having = |agree| Vec::from_iter(all.iter().filter(|it| it.agree == agree));
    let (apart, open) = (having(Some(false)), having(None));
    let who = if view.request.record.hosts.len() > 1 { "hosts" } else { "shards" };
    let text = match (&all[..], apart.first()) {
        ([], _) => return None,
        ([only], Some(_)) => format!("The {who} disagree on the change: {}.", changes(only)),
        (_, Some(first)) => format!(
            "The {who} disagree on {} of {} changes, such as {} of {} in {}: {}.",
            apart.len(),
            all.len(),
            first.metric,
            quoted(&first.variant),
            quoted(&first.case),
            changes(first)
        ),
        _ if open.len() == all.len() => format!("Whether the {who} agree is unknown, since each took one round."),
        ([only], None) => format!("The {who} agree on the change, within their noise: {}.", changes(only)),
        _ if open.is_empty() => format!("The {who} agree on all {} changes, within their noise.", all.len()),
        _ => format!(
            "The {who} agree on {}, within their noise, and took too few rounds to tell for {} more.",
            count(all.len() - open.len(), "change"),
            open.len()
        ),
    };
    Some(line(&text))
}

/// Each host's, or of many the lowest and the highest.
fn changes(agreement: &Agreement) -> String {
    let figure = |host: &HostChange| Some((host.change?, format!("{} on {}", percent(host.change?), host.host)));
    let mut figures = Vec::from_iter(agreement.hosts.iter().filter_map(figure));
    if figures.len() <= MOST_HOSTS {
        return Vec::from_iter(figures.into_iter().map(|(_, text)| text)).join(", ");
    }
    figures.sort_by(|a, b| a.0.total_cmp(&b.0));
    format!("from {} to {}", figures[0].1, figures[figures.len() - 1].1)
}
