//! The flags of `service-catalog convert` and `service-catalog storage-migrate`.

use std::{io, io::Write, path::PathBuf, process::ExitCode};

use serde_json::Value;

use super::{bulk::Bulk, object_name};
use crate::{
    api::{Kind, conversion, conversion::Version},
    tools::storage_versions,
    yaml,
    yaml::files,
};

#[derive(clap::Args)]
pub struct Convert {
    /// YAML or JSON files, folders to search for them, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Version to convert instances to
    #[arg(long, value_name = "VERSION", default_value = "v2alpha1")]
    to: Version,
}

impl Convert {
    /// Prints nothing unless everything can be read, so a failure never leaves half a file.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut out = String::new();
        for file in self.paths.iter().flat_map(|path| files::below(path)) {
            let (text, documents) = files::parse(&file?)?;
            for document in documents {
                let mut value = document.root.to_json();
                let written = if convert_within(&mut value, self.to) {
                    &yaml::to_yaml(&value)
                } else {
                    &text[document.span]
                };
                out.extend(["---\n", written, if written.ends_with('\n') { "" } else { "\n" }]);
            }
        }
        anyhow::ensure!(!out.is_empty(), "there is no manifest in the input");
        io::stdout().write_all(out.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Converts an instance, or those in a list. Returns whether anything changed.
fn convert_within(value: &mut Value, to: Version) -> bool {
    if let Some(items) = value.get_mut("items").and_then(Value::as_array_mut) {
        return items
            .iter_mut()
            .map(|item| convert_within(item, to))
            .filter(|&changed| changed)
            .count()
            > 0;
    }
    conversion::convert_value(value, to)
        .filter(|converted| converted != value)
        .map(|converted| *value = converted)
        .is_some()
}

#[derive(clap::Args)]
pub struct StorageMigrate {
    /// CRD to migrate, such as widgets.example.com; may be repeated [default: the catalog's eight]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    crd: Vec<String>,
    /// Rewrite every object even if only the storage version is stored, as after a change of
    /// encryption key
    #[arg(long)]
    force: bool,
    /// Also clear this version from managedFields, and repoint owner references to it on these
    /// kinds, on bindings and on Secrets
    #[arg(long, value_name = "VERSION", value_parser = object_name)]
    retire: Option<String>,
    /// Another resource whose owner references to repoint, such as deployments.apps; may be repeated
    #[arg(long, value_name = "RESOURCE", value_parser = object_name, requires = "retire")]
    dependent: Vec<String>,
    /// Only say whether the CRDs in this file or folder, or - for standard input, would drop a
    /// version that is stored, or named in managedFields
    #[arg(long, value_name = "NEW_CRDS", conflicts_with_all = ["crd", "force", "retire"])]
    check: Option<PathBuf>,
    #[command(flatten)]
    bulk: Bulk,
}

impl StorageMigrate {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let crds =
            if self.crd.is_empty() { Kind::ALL.map(Kind::crd_name).into() } else { self.crd };
        let options = storage_versions::Options {
            crds,
            force: self.force,
            retire: self.retire,
            dependents: self.dependent,
            dry_run: self.bulk.dry_run,
        };
        self.bulk.run(async |api, report| match &self.check {
            Some(path) => storage_versions::preview::run(api, path, report).await,
            None => storage_versions::run(api, &options, report).await,
        })
    }
}
