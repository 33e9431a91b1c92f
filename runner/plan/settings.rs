//! What the record keeps of a variant's surroundings, so that a comparison of two runs can name what differs.
//!
//! Values stay as they were written. So they hold no secret, and no scratch folder or port, which differ in every run.

use super::cases::{Case, CaseVariant};
use super::command::written_hook;
use super::job::Job;
use crate::format::{Map, STDOUT_SETTING};
use crate::scenario::{Named, Scenario, Stderr, Text};

pub fn describe(scenario: &Scenario, case: &Case<'_>, variant: &CaseVariant<'_>, job: &Job) -> Map<String> {
    let text = |field: &Option<Text>| field.as_ref().map(|field| field.text.clone());
    let workload = case.workload;
    let [setup, prepare, conclude, _] = case.hooks(variant).map(written_hook);
    let mut settings = Map::new();
    let mut add = |key: String, value: Option<String>| settings.extend(value.map(|value| (key, value)));
    for (key, value) in [
        (STDOUT_SETTING, Some(job.stdout.name().to_owned())),
        ("stderr", (job.stderr == Stderr::Inherit).then(|| "inherit".to_owned())),
        ("stdin", text(&workload.stdin)),
        ("cwd", text(&workload.cwd)),
        ("user", text(&workload.user)),
        ("shell", job.shell.then(|| "true".to_owned())),
        ("setup", setup),
        ("prepare", prepare),
        ("conclude", conclude),
    ] {
        add(key.to_owned(), value);
    }
    let mut maps: Vec<(String, &Named<Text>)> = vec![("env".into(), &workload.env), ("with".into(), &workload.with)];
    maps.extend(variant.variant.iter().flat_map(|own| [("env".into(), &own.env), ("with".into(), &own.with)]));
    for (name, service) in &scenario.services {
        let path = format!("services.{}", name.text);
        add(format!("{path}.cwd"), text(&service.cwd));
        add(format!("{path}.setup"), written_hook(&service.setup));
        maps.push((format!("{path}.env"), &service.env));
    }
    for (path, map) in maps {
        map.iter().for_each(|(name, value)| add(format!("{path}.{}", name.text), Some(value.text.clone())));
    }
    settings
}
