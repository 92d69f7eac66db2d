//! Finding the catalog's objects in files, folders and standard input.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use crate::{
    api::{API_VERSION, GROUP, Kind, conversion::Version},
    syntax::{
        names::{did_you_mean, nearest},
        path::Quoted,
    },
    yaml,
    yaml::{Document, Node, files},
};

/// A file's name and text.
pub struct Source {
    pub name: String,
    pub text: String,
}

/// An object that is, or was meant to be, one of the catalog's.
pub struct Manifest {
    /// Which of the sources it is in.
    pub source: usize,
    pub document: Rc<Document>,
    pub node: Rc<Node>,
    pub version: Version,
    /// Else the field that is wrong, and why.
    pub kind: Result<Kind, (&'static str, String)>,
}

/// Input that cannot be read.
pub struct Failure {
    pub source: usize,
    pub at: Option<usize>,
    pub message: String,
}

/// Everything that some paths hold.
#[derive(Default)]
pub struct Inputs {
    pub sources: Vec<Source>,
    pub manifests: Vec<Manifest>,
    pub failures: Vec<Failure>,
    /// Documents of other kinds, and those that are no Kubernetes objects.
    pub skipped: usize,
    /// Kubernetes objects of any kind.
    objects: usize,
    /// Whether an empty `List` is enough for a path.
    may_be_empty: bool,
}

impl Inputs {
    /// Reads files, folders and `-`. A file that is named twice is read once.
    pub fn read(paths: &[PathBuf], may_be_empty: bool) -> Self {
        let (mut inputs, mut seen) = (Self { may_be_empty, ..Self::default() }, HashSet::new());
        for path in paths {
            let (before, mut repeated) = ((inputs.objects, inputs.failures.len()), false);
            for file in files::below(path) {
                match file {
                    Ok(file) if !seen.insert(fs::canonicalize(&file).unwrap_or(file.clone())) => {
                        repeated = true
                    }
                    Ok(file) => inputs.read_file(&file),
                    Err(error) => {
                        let cause = error.io_error().map_or(
                            "it is a link to a folder that holds it".into(),
                            ToString::to_string,
                        );
                        inputs
                            .fail(error.path().unwrap_or(path), format!("cannot read it: {cause}"));
                    }
                }
            }
            if before == (inputs.objects, inputs.failures.len()) && !repeated {
                inputs.fail(
                    path,
                    "there is no manifest in it: no object with an apiVersion and a kind".into(),
                );
            }
        }
        inputs
    }

    fn fail(&mut self, path: &Path, message: String) {
        self.failures.push(Failure { source: self.sources.len(), at: None, message });
        self.sources.push(Source { name: files::name(path), text: String::new() });
    }

    fn read_file(&mut self, path: &Path) {
        let text = match files::read(path) {
            Ok(text) => text,
            Err(error) => return self.fail(path, format!("{error:#}")),
        };
        for document in yaml::documents(&text) {
            match document.map(Rc::new) {
                Ok(document) => self.collect(&document, &document.root, ("", "")),
                Err(error) => self.failures.push(Failure {
                    source: self.sources.len(),
                    at: Some(error.at),
                    message: error.message,
                }),
            }
        }
        self.sources.push(Source { name: files::name(path), text });
    }

    /// Items of a typed list may leave out the `apiVersion` and `kind` that it implies.
    fn collect(&mut self, document: &Rc<Document>, node: &Rc<Node>, implied: (&str, &str)) {
        let (api_version, kind) =
            (node.text("apiVersion").unwrap_or(implied.0), node.text("kind").unwrap_or(implied.1));
        if let (Some(item_kind), Some(items)) = (kind.strip_suffix("List"), node.member("items")) {
            self.objects += usize::from(self.may_be_empty);
            let implied = if item_kind.is_empty() { ("", "") } else { (api_version, item_kind) };
            return items
                .value
                .items()
                .iter()
                .for_each(|item| self.collect(document, item, implied));
        }
        if node
            .items()
            .iter()
            .any(|item| item.text("apiVersion").is_some_and(|version| version.starts_with(GROUP)))
        {
            let message = "kubectl does not read a bare list: separate the objects with ---".into();
            return self.failures.push(Failure {
                source: self.sources.len(),
                at: Some(node.span.start),
                message,
            });
        }
        let ours = recognise(api_version, kind);
        self.objects +=
            usize::from(ours.is_some() || (!api_version.is_empty() && !kind.is_empty()));
        match ours {
            Some(kind) => self.manifests.push(Manifest {
                source: self.sources.len(),
                document: document.clone(),
                node: node.clone(),
                version: Version::of(api_version).unwrap_or(Version::V1beta1),
                kind,
            }),
            None => self.skipped += 1,
        }
    }
}

/// `None` for another project's object. Several have a kind called ServiceBinding.
fn recognise(api_version: &str, name: &str) -> Option<Result<Kind, (&'static str, String)>> {
    let (group, kind) = (api_version.split('/').next().unwrap_or_default(), Kind::named(name));
    match kind {
        Some(kind)
            if api_version == API_VERSION
                || (kind == Kind::INSTANCE && Version::of(api_version).is_some()) =>
        {
            Some(Ok(kind))
        }
        Some(_) if !api_version.contains('/') || !nearest(group, [GROUP]).is_empty() => {
            Some(Err(("apiVersion", format!("{}: must be {API_VERSION}", Quoted(api_version)))))
        }
        None if group == GROUP => {
            let hint = did_you_mean(name, Kind::ALL.map(Kind::name));
            Some(Err(("kind", format!("{}: is no kind of the catalog{hint}", Quoted(name)))))
        }
        _ => None,
    }
}
