//! Where a diagnostic's file comes from in one job, if the runner does not make it.

use std::path::{Path, PathBuf};

use super::Plan;
use super::fields::{environment, words};
use super::scope::Scope;
use crate::format::Map;
use crate::http::Url;
use crate::problem::Problem;

#[derive(Clone, Debug)]
pub enum DiagnosticSource {
    /// A server with Go's `/debug/pprof/`.
    Http(Url),
    /// The workload writes `file` when it is given these.
    Workload { args: Vec<String>, env: Map<String>, file: PathBuf },
}

impl Plan<'_> {
    /// The sources of one job, by the diagnostic's name. `scope` makes the job's scope, and `tmp` is its scratch folder.
    pub(super) fn sources<'a>(
        &self,
        is_builtin: bool,
        tmp: &Path,
        scope: impl Fn() -> Scope<'a>,
    ) -> Result<Map<DiagnosticSource>, Problem> {
        let mut sources = Map::new();
        for (position, (planned, written)) in
            self.diagnostics.iter().zip(self.document.scenario.diagnostics.values()).enumerate()
        {
            let source = if let Some(url) = &written.http {
                DiagnosticSource::Http(
                    Url::parse(&scope().get(url)?).map_err(|problem| problem.at(url.origin.location()))?,
                )
            } else if written.args.is_none() && written.env.is_empty() {
                continue;
            } else if is_builtin {
                let problem = planned.origin.problem("a built-in workload takes no `args` or `env` to write a file by");
                return Err(problem.help("with `{type: cpu}` alone, the runner samples it"));
            } else {
                // A hidden name, which no `*` in a hook or the workload matches.
                let file = tmp.join(format!(".diagnostic-{position}-{}", planned.kind.file()));
                let scope = scope().with_file(&file)?;
                let (args, env) = (words(&written.args, &scope)?, environment(&written.env, &scope)?);
                if !args
                    .iter()
                    .chain(env.values())
                    .any(|text| text.contains(&*file.file_name().unwrap_or_default().to_string_lossy()))
                {
                    let problem =
                        planned.origin.problem("neither `args` nor `env` tells the workload which file to write");
                    return Err(problem.help("put `{{ file }}` in one, as in `args: [\"-cpuprofile={{ file }}\"]`"));
                }
                DiagnosticSource::Workload { args, env, file }
            };
            sources.insert(planned.name.clone(), source);
        }
        Ok(sources)
    }
}
