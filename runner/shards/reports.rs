//! A scenario's reports as a shard keeps them, with their plugins and templates, so that merging needs no checkout.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::format::Map;
use crate::problem::Problem;
use crate::record::PendingFile;
use crate::report::{Plugin, Spec};
use crate::{record, text};

const FOLDER: &str = "shard-reports";
const LIST: &str = "reports.json";
const SIZE_LIMIT: u64 = 16 << 20;

/// The reports with the contents of the files that they name.
pub struct Kept {
    specs: Vec<Spec>,
    files: Map<Vec<u8>>,
}

impl Kept {
    pub fn read(specs: &[Spec]) -> Result<Self, Problem> {
        let (mut kept, mut files) = (Vec::new(), Map::new());
        for (number, spec) in specs.iter().enumerate() {
            // A template's extension decides how it escapes.
            let mut keep = |path: &Path| {
                let name = format!("{number}-{}", path.file_name().unwrap_or_default().display());
                let unreadable = |error| Problem::of_file(&format!("cannot read {}", path.display()), &error);
                files.insert(name.clone(), fs::read(spec.base.join(path)).map_err(unreadable)?);
                Ok(name)
            };
            let plugin =
                spec.plugin.clone().map(|it| if Plugin::is_built_in(&it) { Ok(it) } else { keep(it.as_ref()) });
            let template = spec.template.as_deref().map(keep).transpose()?.map(PathBuf::from);
            kept.push(Spec { plugin: plugin.transpose()?, template, ..spec.clone() });
        }
        Ok(Self { specs: kept, files })
    }

    pub fn save(mut self, result_folder: &Path) -> Result<()> {
        let folder = result_folder.join(FOLDER);
        self.files.insert(LIST.to_owned(), serde_json::to_vec_pretty(&self.specs)?);
        let write = |(name, bytes): (&String, &Vec<u8>)| {
            let pending = PendingFile::new(&folder)?;
            pending.file().write_all(bytes)?;
            pending.replace(&folder.join(name))
        };
        let saved = record::make_folders(&folder).and_then(|()| self.files.iter().try_for_each(write));
        saved.with_context(|| format!("cannot write in {}", folder.display()))
    }
}

/// `None` if the shard came without them. It may come from anywhere, so it can name no file but its own.
pub fn load(result_folder: &Path) -> Result<Option<Vec<Spec>>> {
    let (base, list) = (result_folder.join(FOLDER), result_folder.join(FOLDER).join(LIST));
    if !list.exists() {
        return Ok(None);
    }
    let refused = |why: String| {
        Problem::input(format!("{} {why}", list.display())).help("copy the shard's whole folder, or pass `--plugin`")
    };
    let mut specs: Vec<Spec> = serde_json::from_str(&text::read(&list, SIZE_LIMIT)?)
        .map_err(|error| refused(format!("is damaged: {error}")))?;
    let inside = Path::new(".").join(result_folder).canonicalize()?.join(FOLDER);
    for spec in &mut specs {
        let plugin = spec.plugin.as_deref().filter(|name| !Plugin::is_built_in(name)).map(Path::new);
        for file in plugin.into_iter().chain(spec.template.as_deref()) {
            if !base.join(file).canonicalize().is_ok_and(|path| path.starts_with(&inside)) {
                return Err(refused(format!("names {}, which is not beside it", file.display())).into());
            }
        }
        spec.base.clone_from(&base);
    }
    Ok(Some(specs))
}
