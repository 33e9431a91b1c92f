//! Reads an event's name. What is wrong on every host is an error here; what one host may lack is not.

use super::generic::{self, SOFTWARE};
use super::{Code, Derived, Event, EventKind, Mode, Term};
use crate::format::{CPU_TIME, SEC_PER_OP, SIMULATED_INSTRUCTIONS};
use crate::plan::metrics::PROCESS_METRICS;
use crate::problem::{Problem, closest};
use crate::scenario::Origin;

/// The modifiers that perf has.
const MODIFIERS: &str = "ukhIGHpPSDWebR";
/// Events that Intel's and Arm's PMUs define, and that look like typos of generic names.
const LOOKALIKES: [&str; 4] = ["cycles-t", "cpu_cycles", "bus_cycles", "cnt_cycles"];
/// Terms with which perf sets up its own sampling.
const SAMPLING_TERMS: [&str; 6] = ["period", "freq", "time", "call-graph", "stack-size", "max-stack"];

pub fn parse(text: &str) -> Result<Event, Problem> {
    if text.starts_with('{') || text.split('/').step_by(2).any(|outside| outside.contains(',')) {
        return Err(Problem::input(format!("`{text}` is more than one event"))
            .help("write `[cycles, instructions]`, or to schedule them as one `[{group: [cycles, instructions]}]`"));
    }
    if let Some((pmu, rest)) = text.split_once('/').filter(|(pmu, _)| !pmu.contains(':')) {
        return with_terms(text, pmu, rest);
    }
    let (base, rest) = text.split_once(':').map_or((text, None), |(base, rest)| (base, Some(rest)));
    let (kind, code, modifiers) = match (generic::find(base), rest) {
        (Some((kind, type_id, config)), _) => (kind, Code::Fixed(type_id, config), rest),
        (None, Some(name)) if !name.chars().all(|letter| MODIFIERS.contains(letter)) => {
            (EventKind::Tracepoint, tracepoint(text, base, name)?, None)
        }
        (None, _) => (EventKind::Hardware, alias(base)?, rest),
    };
    Ok(Event { name: text.to_owned(), kind, code, mode: mode(modifiers)?, origin: Origin::default() })
}

/// Whether it can be the name of a file that the kernel publishes.
pub fn is_word(text: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.starts_with(is_letter) && text.chars().all(|c| is_letter(c) || matches!(c, '-' | '.'))
}

fn mode(modifiers: Option<&str>) -> Result<Mode, Problem> {
    let modifiers = match modifiers {
        None => return Ok(Mode::Widest),
        Some("u") => return Ok(Mode::User),
        Some("k") => return Ok(Mode::Kernel),
        Some("uk" | "ku") => return Ok(Mode::Both),
        Some(other) => other,
    };
    let why = |letter| match letter {
        'p' | 'P' | 'S' => Some("it sets up perf's sampling, and changes no count"),
        'W' => Some("a group that may be broken up does not keep its ratios"),
        'D' | 'e' | 'b' | 'R' => Some("the runner schedules the counters itself"),
        'h' | 'G' | 'H' | 'I' => Some("many PMUs ignore it without a word"),
        _ => None,
    };
    let message = match modifiers.chars().find_map(|letter| Some((letter, why(letter)?))) {
        Some((letter, why)) if modifiers.chars().all(|letter| MODIFIERS.contains(letter)) => {
            format!("the modifier `{letter}` is not supported: {why}")
        }
        _ => format!("unknown modifier `:{modifiers}`"),
    };
    Err(Problem::input(message).help("`:u` counts user mode, and `:k` kernel mode"))
}

fn alias(name: &str) -> Result<Code, Problem> {
    let unknown = Problem::input(format!("unknown counter `{name}`"));
    let plain = |name: &str| name.to_lowercase().replace('_', "-");
    if ["duration-time", CPU_TIME].contains(&&*plain(name))
        || PROCESS_METRICS.iter().any(|(metric, _)| *metric == plain(name))
    {
        return Err(unknown.help("every sample has `wall-time`, `cpu-time`, `user-time`, `system-time` and `max-rss`"));
    }
    if name == SIMULATED_INSTRUCTIONS {
        return Err(Problem::input(format!("`{name}` counts a whole workload in user mode, under Valgrind"))
            .help("list it by itself in the top-level `counters`, with no modifier and in no group"));
    }
    if let Some((above, below)) = Derived::parts_of(name) {
        return Err(unknown.help(format!("count `{{group: [{below}, {above}]}}`, and each sample has it")));
    }
    if plain(name).starts_with("l2-") {
        return Err(unknown.help("what perf calls `L2` is the last level of cache; write `LLC`"));
    }
    let known: Vec<String> = generic::names().chain([SIMULATED_INSTRUCTIONS.to_owned()]).collect();
    // Any further off, and a PMU's own `mem-loads` would be a slip of `LLC-loads`.
    let is_slip = closest(name, known.iter().map(String::as_str))
        .is_some_and(|meant| strsim::osa_distance(&plain(name), &plain(meant)) <= 2 && !LOOKALIKES.contains(&name));
    if is_slip {
        return Err(unknown.suggest(name, known));
    }
    if !is_word(name) || generic::starts_with_cache(name) {
        return Err(unknown.help("`runner list` shows the events and how they are written"));
    }
    Ok(Code::Alias(name.to_owned()))
}

fn tracepoint(text: &str, system: &str, name: &str) -> Result<Code, Problem> {
    if system == "mem" {
        return Err(Problem::input(format!("`{text}` is a breakpoint, and those are not counted"))
            .help("to count the calls of a function, add a probe"));
    }
    if let Some((name, _)) = name.split_once(':') {
        return Err(Problem::input("a tracepoint takes no modifier, since it is always hit in the kernel")
            .help(format!("write `{system}:{name}`")));
    }
    if !is_word(system) || !is_word(name) {
        return Err(Problem::input(format!("`{text}` is not the name of one tracepoint"))
            .help("write each as `system:name`; `runner list --events 'syscalls:*'` shows those that match a glob"));
    }
    Ok(Code::Tracepoint { system: system.to_owned(), name: name.to_owned() })
}

fn with_terms(text: &str, pmu: &str, rest: &str) -> Result<Event, Problem> {
    const EXAMPLE: &str = "\"cpu/event=0x3c,umask=0/\"";
    let Some((list, modifiers)) = rest.split_once('/') else {
        return Err(Problem::input(format!("`{text}` lacks its closing `/`"))
            .help(format!("inside brackets YAML splits an event at its commas, so quote it: {EXAMPLE}")));
    };
    if !is_word(pmu) {
        return Err(Problem::input(format!("`{text}` does not start with a PMU")).help(format!("write {EXAMPLE}")));
    }
    let (mut name, mut terms) = (None, Vec::<Term>::new());
    let twice = |term: &str| Problem::input(format!("`{text}` gives `{term}` twice")).help("remove one");
    for written in list.split(',').map(str::trim).filter(|written| !written.is_empty()) {
        let (key, value) = written.split_once('=').unwrap_or((written, ""));
        if key == "name" {
            if name.replace(metric_name(value.trim_matches('\''))?).is_some() {
                return Err(twice(key));
            }
            continue;
        }
        if SAMPLING_TERMS.contains(&key) {
            return Err(Problem::input(format!("`{key}` sets up perf's sampling, and changes no count"))
                .help(format!("remove `{written}`")));
        }
        let term = Term::parse(written).ok_or_else(|| {
            Problem::input(format!("`{written}` is not a term")).help("write a name, `name=60` or `name=0x3c`")
        })?;
        if terms.iter().any(|earlier| earlier.name == term.name) {
            return Err(twice(&term.name));
        }
        terms.push(term);
    }
    if terms.is_empty() {
        return Err(Problem::input(format!("`{text}` names no event")).help(format!("write `msr/tsc/` or {EXAMPLE}")));
    }
    let (kind, code) = match pmu {
        "software" => software(&terms).ok_or_else(|| {
            Problem::input(format!("`{text}` is not a software event that counts")).help("`runner list` shows those")
        })?,
        "tracepoint" | "kprobe" | "uprobe" | "breakpoint" => {
            return Err(Problem::input(format!("the PMU `{pmu}` cannot be counted by terms"))
                .help("write a tracepoint as `system:name`; for a function, add a probe"));
        }
        _ => (EventKind::Hardware, Code::Terms { pmu: pmu.to_owned(), terms }),
    };
    let modifiers = Some(modifiers).filter(|it| !it.is_empty()).map(|it| it.strip_prefix(':').unwrap_or(it));
    Ok(Event { name: name.unwrap_or(text).to_owned(), kind, code, mode: mode(modifiers)?, origin: Origin::default() })
}

/// These keep their kind, which gives them their unit and guards them from false zeros.
fn software(terms: &[Term]) -> Option<(EventKind, Code)> {
    let is_meant = |names: &[&str], config| match terms {
        [Term { name, value: None }] => names.contains(&name.as_str()),
        [Term { name, value }] => name == "config" && *value == Some(config),
        _ => false,
    };
    let mut events = generic::EVENTS.iter().filter(|(_, kind, _)| *kind != EventKind::Hardware);
    let (_, kind, config) = events.find(|(names, _, config)| is_meant(names, *config))?;
    Some((*kind, Code::Fixed(SOFTWARE, *config)))
}

fn metric_name(name: &str) -> Result<&str, Problem> {
    if !is_word(name) {
        return Err(
            Problem::input(format!("`{name}` cannot name a metric")).help("use letters, digits, `-`, `_` and `.`")
        );
    }
    let is_own = PROCESS_METRICS.iter().any(|(metric, _)| *metric == name) || name == SEC_PER_OP;
    if is_own || Derived::parts_of(name).is_some() {
        return Err(Problem::input(format!("the runner measures `{name}` itself")).help("give the event another name"));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The numbers are those that `perf stat -vv` prints.
    #[test]
    fn fixed_names_have_perfs_numbers() {
        for (name, type_id, config) in [
            ("cpu-cycles", 0, 0),
            ("branch-misses", 0, 5),
            ("cs", 1, 3),
            ("software/config=2/", 1, 2),
            ("L1-dcache-load-misses", 3, 0x10000),
            ("l1d-miss-write", 3, 0x10100),
            ("L1-icache", 3, 1),
            ("LLC-prefetches", 3, 0x202),
            ("Data-TLB-speculative-read-miss", 3, 0x10203),
            ("iTLB-misses", 3, 0x10004),
            ("branch-load-misses", 3, 0x10005),
            ("node-stores", 3, 0x106),
            ("r01c2", 4, 0x1c2),
        ] {
            assert_eq!(parse(name).unwrap().code, Code::Fixed(type_id, config), "{name}");
        }
    }

    #[test]
    fn modifiers_and_names() {
        for (text, name, mode) in [
            ("r01c2:u", "r01c2:u", Mode::User),
            ("tsc:k", "tsc:k", Mode::Kernel),
            ("msr/tsc/u", "msr/tsc/u", Mode::User),
            ("msr/tsc/:ku", "msr/tsc/:ku", Mode::Both),
            ("cpu/event=0x3c, name=core.clocks/k", "core.clocks", Mode::Kernel),
            ("sched:sched_switch", "sched:sched_switch", Mode::Widest),
        ] {
            let event = parse(text).unwrap();
            assert_eq!((event.name.as_str(), event.mode), (name, mode));
        }
    }

    #[test]
    fn the_events_of_real_pmus_are_not_taken_for_slips() {
        let names = "tsc smi slots mem-loads mem-stores cycles-t cycles-ct branch-brs cpu_cycles l1d_cache br_mis_pred";
        for name in names.split(' ') {
            assert_eq!(parse(name).unwrap().code, Code::Alias(name.to_owned()));
        }
    }

    #[test]
    fn what_no_host_could_count_is_refused_with_advice() {
        for (text, words) in [
            ("L1-dcache-load-mises", "did you mean `L1-dcache-load-misses`?"),
            ("page_faults:u", "did you mean `page-faults`?"),
            ("iTLB-write", "runner list"),
            ("LLC-loads-stores", "runner list"),
            ("L2-load-misses", "write `LLC`"),
            ("duration_time", "`wall-time`"),
            ("branch-miss-rate", "{group: [branches, branch-misses]}"),
            ("cycles,instructions", "more than one event"),
            ("cycles:upp", "changes no count"),
            ("cycles:", "unknown modifier"),
            ("sched:sched_switch:u", "write `sched:sched_switch`"),
            ("syscalls:sys_enter_*", "one tracepoint"),
            ("sched:../../x", "one tracepoint"),
            ("cpu//", "names no event"),
            ("cpu/event=0xzz/", "not a term"),
            ("cpu/event=1,event=2/", "twice"),
            ("cpu/event=1,period=100/", "remove `period=100`"),
            ("cpu/event=1,name=wall-time/", "another name"),
            ("software/config=9/", "not a software event"),
            ("", "runner list"),
        ] {
            let problem = parse(text).unwrap_err();
            let said = format!("{problem}: {}", problem.help.as_ref().unwrap());
            assert!(said.contains(words), "{text}: {said}");
        }
    }

    proptest! {
        #[test]
        fn any_text_is_an_event_or_gets_advice(text in "(cpu|LLC|r|name|é|0x|-|/|:|,|=|u|1|miss| ){0,9}") {
            prop_assert!(parse(&text).map_or_else(|problem| problem.help.is_some(), |event| !event.name.is_empty()));
        }
    }
}
