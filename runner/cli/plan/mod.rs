//! `runner plan`: all that a run would do, for someone who has yet to trust the scenario. It runs none of it.

mod rows;
mod shown;

use std::path::PathBuf;

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

use self::rows::Rows;
use self::shown::{Shown, escaped};
use super::revisions::Resolved;
use super::run::Selection;
use super::{Exit, console};
use crate::exec::Gates;
use crate::format::words::count;
use crate::format::{Order, Statistic, figure};
use crate::instrument::Effect;
use crate::pack::{self, Opened};
use crate::parser::Parsers;
use crate::plan::{Case, CaseVariant, ExternalInputs, NO_SOURCE, Pace, Plan, PlannedCheck};
use crate::problem::Problem;
use crate::record::{ARTIFACTS_FOLDER, RECORD_FILE, SCENARIO_FILE};
use crate::report::{Limits, Report, Spec};
use crate::run::{self, Host};
use crate::scenario::{Observe, Scenario};

#[derive(clap::Args)]
pub struct Args {
    /// The scenario or the pack
    file: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Print what `{{ env.NAME }}` gives, which may be a secret
    #[arg(long)]
    show_env: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    let opened = pack::open(&args.file)?;
    let (plan, resolved) = args.selection.plan(&opened)?;
    let reports = super::scenario::report_specs(&plan)?;
    for spec in &reports {
        // A plugin is run to check its options.
        Report::load(&Spec { options: Default::default(), ..spec.clone() }, Limits::default())?;
    }
    Parsers::of_plan(&plan, Limits::default())?;
    run::vet_anywhere(&plan)?;
    let external = ExternalInputs::of(&opened, &args.selection.set);
    let shown = Shown::new(&plan, &args.file, Some(&external).filter(|_| !args.show_env))?;
    let page = Page { plan: &plan, resolved: resolved.as_ref(), shown: &shown, host: &Host::vet(&plan, false)? };

    console::print(&page.head(&opened, &external))?;
    let least = Gates::new(&plan, false)?.least_rounds();
    let (mut total, mut is_exact) = (0, true);
    for case in &plan.cases {
        let pace = plan.pace(case)?;
        let exact = pace.rounds.filter(|_| !plan.schedule.has_goal());
        let (text, executions) = page.case(case, exact.ok_or(pace.rounds.unwrap_or(0).max(least)), pace)?;
        console::print(&text)?;
        is_exact &= exact.is_some() && plan.schedule.order != Order::Lockstep;
        total += executions;
    }
    let tail = [page.computed(&external), page.everywhere(), page.written(&reports), page.lacks()].concat();
    let (cases, executions) = (count(plan.cases.len(), "case"), count(total as usize, "execution"));
    console::print(&format!("{tail}\nIn all: {cases}, {}{executions}\n", if is_exact { "" } else { "at least " }))?;
    super::warnings::warn(plan.warnings.iter());
    Ok(Exit::Done)
}

struct Page<'a> {
    plan: &'a Plan<'a>,
    resolved: Option<&'a Resolved>,
    shown: &'a Shown,
    host: &'a Host<'a>,
}

impl Page<'_> {
    fn head(&self, opened: &Opened, external: &ExternalInputs) -> String {
        // A new key fails to compile here, until it is known to be shown or to run nothing.
        let Scenario {
            _version: _,
            name: _,
            description: _,
            _extends: _,
            files: _,
            source: _,
            params: _,
            matrix: _,
            workloads: _,
            variants: _,
            services: _,
            run: _,
            counters: _,
            probes: _,
            diagnostics: _,
            explain: _,
            metrics: _,
            main_metric: _,
            checks: _,
            reports: _,
        } = &opened.scenario;
        let bases = opened.parts.iter().rev().skip(1).rev().map(|part| self.shown.path(&part.route));
        let packed = opened.manifest.iter().flat_map(|manifest| &manifest.files).map(|file| {
            let kind = if file.executable { ", executable" } else { "" };
            format!("{} ({}{kind})", escaped(&file.path), figure::quantity(file.size as f64, "B"))
        });
        let any = external.reads_any_variable.then(|| "any variable".to_owned());
        let rows = [
            ("asks", self.plan.description.iter().map(|text| self.shown.prose(text.trim())).collect()),
            ("extends", bases.collect()),
            ("repository", self.resolved.iter().map(|it| self.shown.path(&it.repository.top)).collect()),
            ("pack holds", packed.collect()),
            ("reads env", external.variables.iter().map(|name| escaped(name)).chain(any).collect()),
        ];
        format!("Scenario {}\n{}", self.shown.text(&self.plan.name), table(rows, 2))
    }

    /// `rounds` is exact, or else the least. The count of executions comes with the text.
    fn case(&self, case: &Case<'_>, rounds: Result<u32, u32>, pace: Pace) -> Result<(String, u64)> {
        let (Ok(least) | Err(least)) = rounds;
        let at_least = if rounds.is_ok() { "" } else { "at least " };
        let mut variants = Vec::new();
        let compares_output = self.plan.compares_output(case)?;
        for variant in &case.variants {
            let job = self.plan.preview(case, variant)?;
            // `same-output` runs the baseline twice.
            let for_output = u64::from(compares_output) * if variants.is_empty() { 2 } else { 1 };
            let executions = self.host.executions(&job, least, pace) + for_output;
            let mut rows = self.tree(variant)?;
            rows.extend(rows::of_job(&job, self.shown));
            variants.push((&variant.name, rows, executions));
        }
        let is_shared =
            |(label, lines): &(String, Vec<String>)| variants.iter().all(|it| it.1.get(label) == Some(lines));
        let shared: Rows = variants[0].1.clone().into_iter().filter(is_shared).collect();
        let (name, rounds) = (self.shown.text(&case.name), count(least as usize, "round"));
        let mut text = format!("\nCase {name}: {at_least}{rounds}, {}", count(pace.warmup as usize, "warm-up"));
        text += &match pace.settle {
            None | Some(0) => "\n".to_owned(),
            Some(settle) => format!(", {} before each sample\n", count(settle as usize, "settling execution")),
        };
        let check = compares_output.then(|| "before timing, each variant must print what the first does".to_owned());
        let is_lockstep = self.plan.schedule.order == Order::Lockstep;
        let misfit = if is_lockstep { self.plan.lockstep_misfit(case, false)? } else { None };
        let notes =
            [("same-output", check), ("lockstep", misfit.map(|why| format!("only ordinary rounds, since {why}")))];
        let notes = notes.map(|(label, note)| (label.to_owned(), Vec::from_iter(note)));
        text += &table(shared.clone().into_iter().chain(notes), 2);
        for (name, rows, executions) in &variants {
            text += &format!("  variant {}: {at_least}{}\n", escaped(name), count(*executions as usize, "execution"));
            text += &table(rows.clone().into_iter().filter(|(label, _)| !shared.contains_key(label)), 4);
        }
        Ok((text, variants.iter().map(|(_, _, executions)| executions).sum()))
    }

    /// A variant's revision, and how it is built.
    fn tree(&self, variant: &CaseVariant<'_>) -> Result<Rows> {
        let Some((number, resolved)) = variant.tree.zip(self.resolved) else { return Ok(Rows::new()) };
        let build = self.plan.build(&self.plan.trees[number], NO_SOURCE)?;
        let build = build.iter().map(|command| self.shown.words(&command.words)).collect();
        Ok([("revision".to_owned(), vec![self.shown.prose(&resolved.describe(number))]), ("build".to_owned(), build)]
            .into())
    }

    fn computed(&self, external: &ExternalInputs) -> String {
        let rows = external.computed.iter().map(|(key, value)| (escaped(key), vec![self.shown.text(&value.text)]));
        section("Computed from the environment, a port or a temporary path, so a run may get other values", rows)
    }

    fn everywhere(&self) -> String {
        let (plan, shown) = (self.plan, self.shown);
        let jobs_have_observers = !plan.document.scenario.probes.is_empty() || !plan.diagnostics.is_empty();
        let observe = jobs_have_observers.then(|| match plan.schedule.observe {
            Observe::Apart => "probes and diagnostics get executions of their own".to_owned(),
            Observe::Together => "probes and diagnostics are part of the timed execution".to_owned(),
        });
        let is_open = |case| plan.pace(case).is_ok_and(|pace| pace.rounds.is_none());
        let goals = [
            plan.schedule.until.map(|_| "it is decided".to_owned()),
            plan.schedule.precision.map(|share| format!("the change is known to {}", percent(share))),
        ];
        let more = match Vec::from_iter(goals.into_iter().flatten()).join(" and ") {
            goals if goals.is_empty() => {
                plan.cases.iter().any(is_open).then(|| format!("for {:?}", plan.schedule.max_time))
            }
            goals => Some(format!("until {goals}, or for {:?}", plan.schedule.max_time)),
        };
        let most = plan.schedule.max_rounds.map_or(String::new(), |most| format!(", up to {most}"));
        let order = (plan.schedule.order == Order::Lockstep)
            .then(|| "lockstep: the variants run at the same time, and take some ordinary rounds besides".to_owned());
        let of_services = plan.service_counters.iter().map(|(name, groups)| (format!("{name}.counters"), groups));
        let counters = [("counters".to_owned(), &plan.counters)].into_iter().chain(of_services);
        let others = [
            ("diagnostic", plan.diagnostics.iter().map(|it| rows::diagnostic(it, shown)).collect()),
            ("observe", Vec::from_iter(observe)),
            ("cpus", rows::cpus(&plan.schedule.cpus)),
            ("order", Vec::from_iter(order)),
            ("rounds", more.into_iter().map(|until| format!("go on {until}{most}")).collect()),
            (
                "explain",
                Vec::from_iter(plan.explain.map(|time| format!("variants that differ run again, for {time:?}"))),
            ),
            ("main metric", Vec::from_iter(plan.main_metrics.of_scenario.iter().map(|name| shown.text(name)))),
            ("check", plan.checks.iter().map(|planned| self.check(planned)).collect()),
        ];
        let counters = counters.map(|(label, groups)| (label, rows::counters(groups, shown)));
        section("In every case", counters.chain(others.map(|(label, lines)| (label.to_owned(), lines))))
    }

    fn check(&self, PlannedCheck { check, unit, origin: _ }: &PlannedCheck) -> String {
        let parts = [
            Some(check.metric.clone().unwrap_or_else(|| "the main metric".to_owned())),
            check.max_regression.map(|share| format!("max-regression {}", percent(share))),
            check.max.map(|limit| format!("max {}", figure::quantity(limit, unit))),
            check.min.map(|limit| format!("min {}", figure::quantity(limit, unit))),
            (check.of != Statistic::Median).then(|| format!("of {}", check.of)),
            check.case.as_ref().map(|glob| format!("case {glob}")),
            check.variant.as_ref().map(|glob| format!("variant {glob}")),
        ];
        self.shown.text(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }

    fn written(&self, reports: &[Spec]) -> String {
        let (plan, shown) = (self.plan, self.shown);
        let artifact = |name: &str, file: &str| format!("{ARTIFACTS_FOLDER}/CASE/VARIANT/{}-{file}", escaped(name));
        let logs = plan.service_counters.keys().map(|name| artifact(name, "service.log"));
        let artifacts = plan.diagnostics.iter().map(|it| artifact(&it.name, it.kind.file())).chain(logs);
        let report = |Spec { plugin, sha256: _, options: _, template, output, base, location: _ }: &Spec| {
            let plugin = plugin.as_deref().or(template.is_none().then_some("table"));
            let makers = [
                plugin.map(|plugin| format!("the plugin {}", shown.word(plugin))),
                template.as_ref().map(|path| format!("the template {}", shown.path(&base.join(path)))),
            ];
            let to = output.as_ref().map_or_else(|| "standard output".to_owned(), |file| shown.path(file));
            format!("{to}, by {}", makers.into_iter().flatten().collect::<Vec<_>>().join(" and "))
        };
        let rows = [
            ("record", [RECORD_FILE.to_owned(), SCENARIO_FILE.to_owned()].into_iter().chain(artifacts).collect()),
            ("report", reports.iter().map(report).collect()),
        ];
        section("Written to a new folder in results/, or to `--out`", rows)
    }

    fn lacks(&self) -> String {
        let mut lacks = Vec::from_iter(self.host.vetting.lacks.values());
        lacks.sort_by_key(|(effect, _)| effect.max(&Effect::Fails));
        let rows = lacks.into_iter().map(|(effect, Problem { message, help, .. })| {
            let label = match effect {
                Effect::Refused | Effect::Fails => "stops the run",
                Effect::UnlessMade => "unless a hook makes it",
                Effect::Missing => "goes without",
            };
            let help = help.iter().map(|help| format!("→ {}", self.shown.text(help)));
            (label, [self.shown.text(message)].into_iter().chain(help).collect())
        });
        let text = section("This host lacks", rows);
        if text.is_empty() { "\nThis host lacks nothing that can be checked before a run\n".to_owned() } else { text }
    }
}

/// Nothing if it has no lines.
fn section<L: AsRef<str>>(title: &str, rows: impl IntoIterator<Item = (L, Vec<String>)>) -> String {
    let table = table(rows, 2);
    if table.is_empty() { table } else { format!("\n{title}\n{table}") }
}

fn table<L: AsRef<str>>(rows: impl IntoIterator<Item = (L, Vec<String>)>, indent: usize) -> String {
    /// Where the lines start, unless a label is longer.
    const COLUMN: usize = 13;
    let rows: Vec<(L, Vec<String>)> = rows.into_iter().filter(|(_, lines)| !lines.is_empty()).collect();
    let column = rows.iter().map(|(label, _)| indent + label.as_ref().width()).fold(COLUMN, usize::max) + 2;
    let mut text = String::new();
    for (label, lines) in &rows {
        let mut lead = " ".repeat(indent) + label.as_ref();
        for line in lines {
            text += &format!("{lead}{}{line}\n", " ".repeat(column - lead.width()));
            lead.clear();
        }
    }
    text
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1e8).round() / 1e6)
}
