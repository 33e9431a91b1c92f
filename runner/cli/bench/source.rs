//! `--build`, and what `--against` and `--revisions` change in the scenario that `bench` writes.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::run::Selection;
use crate::git::Repository;
use crate::plan::verbatim;
use crate::problem::Problem;
use crate::scenario::is_template;
use crate::shell::quote;

#[derive(clap::Args)]
pub struct Source {
    /// With --against or --revisions, build each tree with this shell command
    #[arg(long, value_name = "CMD")]
    build: Option<String>,
}

impl Source {
    /// Has the build and the commands run in each tree, in the folder that corresponds to `cwd`.
    pub fn add_to(&self, scenario: &mut Value, selection: &Selection, cwd: &str) -> Result<()> {
        if selection.revisions.is_empty() {
            let problem = Problem::input("`--build` builds git revisions, and none is named");
            let help = "add `--against REV` or `--revisions A,B`; to run a command before timing, use `--setup`";
            return if self.build.is_some() { Err(problem.help(help).into()) } else { Ok(()) };
        }
        let top = Repository::find(Path::new(cwd))?.top;
        let inner = Path::new(cwd).strip_prefix(&top).map(Path::to_string_lossy).unwrap_or_default();
        // The saved scenario lies in the result folder, and must run from there as it is.
        scenario["source"] = json!({"repo": verbatim(cwd)});
        if let Some(build) = &self.build {
            // A folder such as `build` is in no commit.
            let enter = verbatim(&format!("mkdir -p ./{0} && cd ./{0} || exit; ", quote(&inner)));
            let build = if selection.set.is_empty() { verbatim(build) } else { build.clone() };
            scenario["source"]["build"] = json!(if inner.is_empty() { build } else { enter + &build });
        }
        for workload in scenario["workloads"].as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
            workload["cwd"] = json!(format!("{{{{ source_dir }}}}/{}", verbatim(&inner)).trim_end_matches('/'));
            // Every revision reads the same input.
            for key in ["/stdin", "/stdout/file"] {
                if let Some(Value::String(file)) = workload.pointer_mut(key)
                    && !file.starts_with('/')
                    && !is_template(file)
                {
                    *file = format!("{}/{file}", verbatim(cwd));
                }
            }
        }
        Ok(())
    }
}
