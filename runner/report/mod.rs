//! Turns a record into reports: request → plugin → template → text.
//!
//! Plugins and templates are not trusted. Nothing here prints, and only [`output`] writes a report's files.

mod cache;
mod compile;
mod data;
pub mod export;
mod filters;
pub mod output;
mod plugin;
mod pretty;
mod request;
mod sandbox;
pub mod scaffold;
mod template;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::compile::CompilePlugin;
use self::output::Destination;
pub use self::plugin::Plugin;
pub use self::request::Results;
use self::request::Unwanted;
pub use self::template::RenderTemplate;
use self::template::Template;
use crate::format::{Map, Terminal};
pub use crate::host::isolate::Limits;
use crate::problem::{Location, Problem};

/// A report that is ready to render. It holds no thread, so it can wait while workloads are timed.
pub struct Report {
    renderer: Renderer,
    options: Map<Value>,
    destination: Destination,
    limits: Limits,
}

enum Renderer {
    /// A plugin, and the user's template in place of its own.
    Plugin(Plugin, Option<Template>),
    /// A template that is given the request.
    Template(Template),
}

/// A report as a scenario or the command line asks for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// A built-in's name or a `.wasm` path. With no template either, it is `table`.
    pub plugin: Option<String>,
    pub sha256: Option<String>,
    pub options: Map<Value>,
    pub template: Option<PathBuf>,
    /// A file inside the result folder.
    pub output: Option<PathBuf>,
    /// What `plugin` and `template` are relative to.
    #[serde(skip)]
    pub base: PathBuf,
    /// Where the scenario named it.
    #[serde(skip)]
    pub location: Option<Location>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(10), memory: 1 << 30, output: 256 << 20 }
    }
}

/// A report's text, and the files that go beside it.
pub struct Rendered {
    pub text: String,
    pub files: Map<String>,
    /// The name of the plugin that made the files.
    pub plugin: String,
}

impl Report {
    /// Reads, verifies and compiles all that the report needs, so that a mistake shows before any workload runs.
    pub fn load(spec: &Spec, limits: Limits) -> Result<Self> {
        Self::assemble(spec, limits).map_err(|error| match error.downcast::<Problem>() {
            Ok(problem) if problem.location.is_none() => problem.at(spec.location.clone()).into(),
            Ok(problem) => problem.into(),
            Err(error) => error,
        })
    }

    fn assemble(spec: &Spec, limits: Limits) -> Result<Self> {
        let destination = spec.output.as_deref().map_or(Ok(Destination::Stdout), Destination::in_folder)?;
        let template = spec.template.as_ref().map(|path| Template::load(&spec.base.join(path), limits)).transpose()?;
        if spec.plugin.is_none() && spec.sha256.is_some() {
            return Err(Problem::input("`sha256` has no plugin to verify").help("name the `plugin` too").into());
        }
        let renderer = match (spec.plugin.as_deref(), template) {
            (None, Some(template)) => Renderer::Template(template),
            (name, template) => {
                let plugin = Plugin::load(name.unwrap_or("table"), &spec.base, spec.sha256.as_deref(), limits)?;
                plugin.check_options(&spec.options, limits)?;
                Renderer::Plugin(plugin, template)
            }
        };
        Ok(Self { renderer, options: spec.options.clone(), destination, limits })
    }

    /// Sends the report to a path that the user typed, which may be anywhere.
    pub fn redirect(self, path: &Path) -> Self {
        Self { destination: Destination::Anywhere(path.to_owned()), ..self }
    }

    pub fn needs_profile(&self) -> bool {
        matches!(&self.renderer, Renderer::Plugin(plugin, _) if plugin.name() == "flamegraph")
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Renders the report. `stdout` counts only if the report goes there.
    pub fn render(&self, results: &mut Results, stdout: Terminal) -> Result<Rendered> {
        let path = self.destination.path();
        let terminal = if path.is_none() { stdout } else { Terminal::default() };
        let shown = (&self.options, terminal);
        let fill = |template: &Template, data: &str| template.render(data, path, terminal, self.limits);
        let (text, files, plugin) = match &self.renderer {
            Renderer::Template(template) => {
                let json = results.with_request(shown, Unwanted::default(), serde_json::to_string)?;
                (fill(template, &json)?, Map::new(), "")
            }
            Renderer::Plugin(plugin, replacement) => {
                let request = results.with_request(shown, plugin.unwanted(results.analysis), serde_json::to_vec)?;
                let response = plugin.call(request, self.limits)?;
                let own = response.template.map(|source| Template::of_plugin(plugin.name(), source));
                let text = match replacement.as_ref().or(own.as_ref()) {
                    Some(template) => fill(template, response.data.get())?,
                    None => pretty::indent(response.data.get(), self.limits.output).ok_or_else(|| {
                        Problem::run(format!("the data of plugin `{}` is too large to print", plugin.name()))
                    })?,
                };
                (text, response.files, plugin.name())
            }
        };
        let text = if terminal.width.is_some() { filters::only_colors(&text) } else { text };
        Ok(Rendered { text, files, plugin: plugin.to_owned() })
    }
}

/// A size for a message, exact where it is whole.
fn size(bytes: u64) -> String {
    let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    unit.map_or_else(|| format!("{bytes} bytes"), |(shift, name)| format!("{} {name}", bytes >> shift))
}
