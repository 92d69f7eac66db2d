//! The flags of `service-catalog convert` and `service-catalog storage-migrate`.

use std::{io, io::Write, path::PathBuf, process::ExitCode};

use super::{choices, cluster::ClusterFlags, object_name};
use crate::{
    api::{Kind, conversion::Version},
    tools::{convert, storage_versions},
};

#[derive(clap::Args)]
pub struct Convert {
    /// YAML or JSON files, folders to search for them, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Version to convert instances to
    #[arg(long, value_name = "VERSION", default_value = "v2alpha1", value_parser = choices::version())]
    to: Version,
}

impl Convert {
    /// Prints nothing unless everything can be read, so a failure never leaves half a file.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        io::stdout().write_all(convert::run(&self.paths, self.to)?.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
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
    /// Another resource whose owner references to repoint, such as deployments.apps; may be
    /// repeated
    #[arg(long, value_name = "RESOURCE", value_parser = object_name, requires = "retire")]
    dependent: Vec<String>,
    /// Only say whether the CRDs in this file or folder, or - for standard input, would drop a
    /// version that is stored, or named in managedFields
    #[arg(long, value_name = "NEW_CRDS", conflicts_with_all = ["crd", "force", "retire"])]
    check: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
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
            dry_run: self.cluster.dry_run,
        };
        self.cluster.run(async |api, report| match &self.check {
            Some(path) => storage_versions::preview::run(api, path, report).await,
            None => storage_versions::run(api, &options, report).await,
        })
    }
}
