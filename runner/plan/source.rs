//! Where a diagnostic's file comes from in one job, if the runner does not make it.

use std::path::{Path, PathBuf};

use super::command::Command;
use super::job::{self, Job, Work};
use super::scope::Scope;
use super::{Diagnostic, Maker, Plan, Service};
use crate::format::{Map, Warning, WarningKind};
use crate::http::Url;
use crate::problem::Problem;
use crate::scenario::{self, DiagnosticType, Observe, Restart, Short};

#[derive(Clone, Debug)]
pub enum Source {
    /// A server with Go's `/debug/pprof/`.
    Http(Url),
    /// The workload writes `file` when it is given these.
    Workload { args: Vec<String>, env: Map<String>, file: PathBuf },
}

impl Plan<'_> {
    /// By the diagnostic's name. `scope` makes the job's scope, and `tmp` is its scratch folder.
    pub(super) fn sources<'a>(
        &self,
        work: &Work,
        tmp: &Path,
        scope: impl Fn() -> Scope<'a>,
    ) -> Result<Map<Source>, Problem> {
        let mut sources = Map::new();
        for (position, (planned, written)) in
            self.diagnostics.iter().zip(self.document.scenario.diagnostics.values()).enumerate()
        {
            let source = if let Some(url) = &written.http {
                Source::Http(Url::parse(&scope().get(url)?).map_err(|problem| problem.at(url.origin.location()))?)
            } else if written.args.is_none() && written.env.is_empty() {
                continue;
            } else if matches!(work, Work::Builtin(_)) {
                let problem = planned.origin.problem("a built-in workload takes no `args` or `env` to write a file by");
                return Err(problem.help("with `{type: cpu}` alone, the runner samples it"));
            } else {
                // A hidden name, which no `*` in a hook or the workload matches.
                let file = tmp.join(format!(".diagnostic-{position}-{}", planned.kind.file()));
                let scope = scope().with_file(&file)?;
                let (args, env) = (words(&written.args, &scope)?, job::environment(&written.env, &scope)?);
                if !args
                    .iter()
                    .chain(env.values())
                    .any(|text| text.contains(&*file.file_name().unwrap_or_default().to_string_lossy()))
                {
                    let problem =
                        planned.origin.problem("neither `args` nor `env` tells the workload which file to write");
                    return Err(problem.help("put `{{ file }}` in one, as in `args: [\"-cpuprofile={{ file }}\"]`"));
                }
                Source::Workload { args, env, file }
            };
            sources.insert(planned.name.clone(), source);
        }
        Ok(sources)
    }

    /// For each heap whose snapshots force a garbage collection in a process that is timed afterwards.
    pub(super) fn forced_gc_warnings(&self, job: &Job) -> impl Iterator<Item = Warning> {
        let is_timed_afterwards = move |heap: &&Diagnostic| {
            self.schedule.observe == Observe::Together
                || job.target_of(heap).is_none_or(|service| service.restart == Restart::Never)
        };
        let heaps = self.diagnostics.iter().filter(|it| it.kind == DiagnosticType::Heap && it.maker == Maker::Server);
        heaps.filter(is_timed_afterwards).map(|Diagnostic { name, .. }| {
            Warning::new(
                WarningKind::ForcedGc,
                format!(
                    "the diagnostic `{name}` has the server collect its garbage before timed executions, so the times \
                 can lack much of what that costs"
                ),
            )
            .advice("take the times from a run without it, or use a service with `restart: round` and `observe: apart`")
        })
    }
}

impl Job {
    /// The service that a diagnostic observes: the one that it names, or whose port it fetches from.
    pub fn target_of(&self, diagnostic: &Diagnostic) -> Option<&Service> {
        let port =
            if let Some(Source::Http(url)) = self.sources.get(&diagnostic.name) { url.local_port() } else { None };
        self.services.iter().find(|service| match &diagnostic.target {
            Some(name) => *name == service.name,
            None => port == Some(service.port),
        })
    }
}

/// A list of words, or a line that is split as a command is.
pub(super) fn words(field: &Option<scenario::Command>, scope: &Scope<'_>) -> Result<Vec<String>, Problem> {
    match field {
        None => Ok(Vec::new()),
        Some(Short::Long(words, _)) => words.iter().map(|word| scope.get(word)).collect(),
        Some(line) => Command::new(line, false, scope).map(|command| command.words),
    }
}
