//! Processes and folders that do not outlive us, however we end.

use std::{
    fs,
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, anyhow};
use nix::{
    sys::{signal, signal::Signal},
    unistd::Pid,
};

/// A shell that runs a command once our end of its pipe closes. That also happens when we are
/// killed, and for values in statics, which are never dropped.
struct Reaper(Child);

impl Reaper {
    fn hire(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> anyhow::Result<Self> {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read -r _; {script}")).arg("sh").arg(argument);
        Ok(Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?,
        ))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// A running program, killed when dropped.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
    reaper: Option<Reaper>,
}

impl Process {
    /// Starts a program with its output going to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> anyhow::Result<Self> {
        let file = File::create(&log)?;
        // A group of its own keeps Ctrl-C from ending the processes in any order.
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let reaper = Some(Reaper::hire(r#"kill -KILL "$1""#, child.id().to_string())?);
        Ok(Self { child: child.into(), log, reaper })
    }

    pub fn id(&self) -> u32 {
        self.child().id()
    }

    /// [`super::eventually`], but it fails at once if the program ends.
    pub fn wait_until(
        &self,
        what: &str,
        mut check: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let ended = super::eventually(what, || match self.child().try_wait()? {
            None => check().map(|()| None),
            status => Ok(status),
        });
        let result = ended.and_then(|ended| {
            ended.map_or(Ok(()), |status| Err(anyhow!("it ended ({status}) before {what}")))
        });
        result.with_context(|| format!("the program's last words:\n{}", self.log_tail()))
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a signal by its name, such as `SIGTERM`.
    pub fn signal(&self, name: &str) -> anyhow::Result<()> {
        Ok(signal::kill(Pid::from_raw(self.id().try_into()?), name.parse::<Signal>()?)?)
    }

    /// Waits for the program to end by itself.
    pub fn wait(&mut self) -> anyhow::Result<ExitStatus> {
        let status = super::eventually("the program ends", || {
            self.child().try_wait()?.context("it is still running")
        })?;
        self.reaper = None;
        Ok(status)
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The end of the log, for an error message.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.reaper = None;
        drop(self.child().kill());
        drop(self.child().wait());
    }
}

/// A private temporary folder.
pub struct Scratch {
    dir: tempfile::TempDir,
    _reaper: Reaper,
}

impl Scratch {
    pub fn new() -> anyhow::Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let dir = tempfile::Builder::new()
            .prefix("service-catalog-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        Ok(Self { _reaper: Reaper::hire(r#"sleep 1; rm -rf "$1""#, dir.path())?, dir })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file, and any folder that it is in, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> anyhow::Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
        fs::write(&path, content)?;
        Ok(path)
    }
}
