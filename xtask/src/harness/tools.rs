//! Getting etcd, Kubernetes and Helm at pinned versions.

use std::{
    env,
    env::consts,
    fs,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

use super::output;

/// Programs that are installed together.
pub struct Package {
    name: &'static str,
    /// Packages of conda-forge.
    conda: &'static [&'static str],
    /// What to download without conda: a `.tar.gz` of programs, or a single one.
    downloads: &'static [&'static str],
    /// Whether `KUBEBUILDER_ASSETS` may stand in. It cannot where the version is the point.
    replaceable: bool,
}

const ENVTEST: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download/\
    envtest-v1.34.1/envtest-v1.34.1-{os}-{arch}.tar.gz";

/// etcd, kube-apiserver, kubectl and, on Linux, kube-controller-manager.
pub const KUBERNETES: Package = Package {
    name: "kubernetes-1.34",
    conda: &["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"],
    downloads: &[
        ENVTEST,
        "https://dl.k8s.io/release/v1.34.1/bin/{os}/{arch}/kube-controller-manager",
    ],
    replaceable: true,
};

/// The last kube-apiserver that the original runs on.
pub const KUBERNETES_1_21: Package = Package {
    name: "kubernetes-1.21",
    conda: &["kubernetes-server=1.21.2"],
    downloads: &["https://dl.k8s.io/release/v1.21.2/bin/{os}/{arch}/kube-apiserver"],
    replaceable: false,
};

pub const HELM: Package = Package {
    name: "helm-4.2",
    conda: &["kubernetes-helm=4.2.0"],
    downloads: &["https://get.helm.sh/helm-v4.2.0-{os}-{arch}.tar.gz"],
    replaceable: true,
};

pub const HELM_3: Package = Package {
    name: "helm-3.19",
    conda: &["kubernetes-helm=3.19.0"],
    downloads: &["https://get.helm.sh/helm-v3.19.0-{os}-{arch}.tar.gz"],
    replaceable: false,
};

pub const LINTERS: Package = Package {
    name: "linters-2",
    conda: &["actionlint=1.7.12", "cargo-deny=0.19.0", "shellcheck=0.11.0"],
    downloads: &[],
    replaceable: true,
};

impl Package {
    /// One of the package's programs, which is installed first if need be.
    pub fn program(&self, name: &str) -> anyhow::Result<PathBuf> {
        let supplied =
            env::var_os("KUBEBUILDER_ASSETS").filter(|dir| self.replaceable && !dir.is_empty());
        if let Some(path) =
            supplied.map(|dir| Path::new(&dir).join(name)).filter(|path| path.is_file())
        {
            return Ok(std::path::absolute(path)?);
        }
        let (cache, _lock) = locked_cache()?;
        let prefix = cache.join(self.name);
        let marker = prefix.join(".installed");
        let path = prefix.join("bin").join(name);
        if !marker.exists() || !path.exists() {
            eprintln!("Getting {} into {} ...", self.name, prefix.display());
            self.install(&prefix, name).with_context(|| {
                format!("cannot get {name}; put it into a folder and set KUBEBUILDER_ASSETS")
            })?;
            ensure!(path.exists(), "{} has no {name}", self.name);
            fs::write(marker, "")?;
        }
        Ok(path)
    }

    fn install(&self, prefix: &Path, name: &str) -> anyhow::Result<()> {
        let runs = |manager: &&str| Command::new(manager).arg("--version").output().is_ok();
        let Some(manager) = ["micromamba", "mamba", "conda"].into_iter().find(runs) else {
            let single = self.downloads.iter().find(|url| url.ends_with(name));
            return download(
                single.or(self.downloads.first()).context("install micromamba")?,
                &prefix.join("bin"),
            );
        };
        // What an interrupted run left behind.
        drop(fs::remove_dir_all(prefix));
        let mut create = Command::new(manager);
        create.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        output(create.arg(prefix).args(self.conda), "").map(drop)
    }
}

/// The folder for programs, and the lock on it.
fn locked_cache() -> anyhow::Result<(PathBuf, File)> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or(env::home_dir().map(|home| home.join(".cache")));
    let cache = cache.context("set XDG_CACHE_HOME or HOME")?.join("service-catalog");
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(".lock"))?;
    lock.lock()?;
    Ok((cache, lock))
}

/// A program of the Python environment that has `tests/brokers/requirements.txt`, which is made
/// first if need be.
pub fn python(name: &str) -> anyhow::Result<PathBuf> {
    let requirements = crate::repo("tests/brokers/requirements.txt");
    let (cache, _lock) = locked_cache()?;
    let prefix = cache.join("python");
    let marker = prefix.join(".installed");
    if fs::read(&marker).ok() != Some(fs::read(&requirements)?) {
        eprintln!("Getting Python packages into {} ...", prefix.display());
        output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&prefix), "")?;
        output(
            Command::new(prefix.join("bin/pip")).args(["install", "-r"]).arg(&requirements),
            "",
        )?;
        fs::copy(&requirements, marker)?;
    }
    Ok(prefix.join("bin").join(name))
}

fn download(url: &str, bin: &Path) -> anyhow::Result<()> {
    let os = if consts::OS == "macos" { "darwin" } else { consts::OS };
    let arch = consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let script = r#"
        set -e
        work=$(mktemp -d); trap 'rm -rf "$work"' EXIT; cd "$work"
        curl --fail --silent --show-error --location --remote-name "$1"
        case $1 in *.tar.gz) tar -xzf ./*.tar.gz ;; *) chmod +x ./* ;; esac
        mkdir -p "$2"; find . -type f -perm -100 -exec cp {} "$2" ';'
    "#;
    let url = url.replace("{os}", os).replace("{arch}", &arch);
    output(Command::new("sh").args(["-c", script, "sh", &url]).arg(bin), "").map(drop)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::harness::Scratch;

    #[test]
    fn a_downloaded_archive_yields_its_programs() {
        let scratch = Scratch::new().unwrap();
        let program =
            scratch.write("controller-tools/envtest/etcd", "#!/bin/sh\necho ran\n").unwrap();
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
        output(
            Command::new("tar")
                .args(["-czf", "a.tar.gz", "controller-tools"])
                .current_dir(scratch.path("")),
            "",
        )
        .unwrap();

        download(&format!("file://{}", scratch.path("a.tar.gz").display()), &scratch.path("bin"))
            .unwrap();
        assert_eq!(output(&mut Command::new(scratch.path("bin/etcd")), "").unwrap(), "ran\n");
    }
}
